import subprocess
import sys

import pytest

from metadelta import MetaDeltaError
from metadelta.system.locks import locked

# Each process tries without waiting and without pause, so that many attempts meet a release.
COUNTER = """
import sys
from pathlib import Path
from metadelta import MetaDeltaError
from metadelta.system.locks import locked

path, done = Path(sys.argv[1]), 0
print(flush=True)
sys.stdin.readline()
while done < 150:
    try:
        with locked(path):
            path.write_text(str(int(path.read_text()) + 1))
        done += 1
    except MetaDeltaError:
        pass
"""


def test_a_second_writer_is_refused_by_any_name_until_the_first_is_done(tmp_path):
    (tmp_path / "link").symlink_to("file")
    with locked(tmp_path / "file"):
        for name in ("file", "link"):
            with pytest.raises(MetaDeltaError, match="Another command"), locked(tmp_path / name):
                pass
    with locked(tmp_path / "link"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["link"]


def test_a_lock_on_a_file_that_its_holder_has_removed_does_not_count(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    flock, first, third = fcntl.flock, locked(tmp_path / "file"), locked(tmp_path / "file")
    first.__enter__()

    def overtaken(*arguments):
        """The second writer has opened the file. The first now leaves, and a third comes."""
        monkeypatch.setattr(fcntl, "flock", flock)
        first.__exit__(None, None, None)
        third.__enter__()
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", overtaken)
    with pytest.raises(MetaDeltaError, match="Another command"), locked(tmp_path / "file"):
        pass
    third.__exit__(None, None, None)


@pytest.mark.slow
def test_contending_processes_lose_no_update(tmp_path):
    (path := tmp_path / "count").write_text("0")
    command, pipe = [sys.executable, "-c", COUNTER, path], subprocess.PIPE
    processes = [subprocess.Popen(command, stdin=pipe, stdout=pipe) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
        process.stdout.close()
    assert [process.wait(60) for process in processes] == [0] * 4
    assert path.read_text() == "600" and list(tmp_path.iterdir()) == [path]
