import os
import stat
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from metadelta import MetaDeltaError
from metadelta.system.files import atomic, read_json, remove_scratch_files, write_text


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("kept", [0o600, 0o400, 0o640, 0o666])
def test_a_replaced_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, kept):
    (path := tmp_path / "file").write_text("old")
    path.chmod(kept)
    with atomic(path) as scratch:
        assert not mode(scratch) & 0o077
        scratch.write_text("new")
    assert (path.read_text(), mode(path)) == ("new", kept)


def test_a_new_file_has_the_usual_mode_and_may_have_the_longest_name(tmp_path):
    (tmp_path / "usual").touch()
    write_text(tmp_path / ("n" * 255), "new")
    assert mode(tmp_path / ("n" * 255)) == mode(tmp_path / "usual")


def test_a_link_is_written_through(tmp_path):
    (link := tmp_path / "link").symlink_to("store/file")
    for text in ("created", "replaced"):
        write_text(link, text)
        assert link.is_symlink() and (tmp_path / "store/file").read_text() == text


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(MetaDeltaError, match="a pipe"):
        write_text(tmp_path / "pipe", "text")
    assert (tmp_path / "pipe").is_fifo()


def test_threads_that_write_at_once_leave_one_whole_file(tmp_path):
    barrier = Barrier(4, timeout=20)

    def write(letter):
        with atomic(tmp_path / "file") as scratch, scratch.open("a", buffering=1) as stream:
            for _ in range(3):
                barrier.wait()
                stream.write(f"{letter}\n")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, "abcd"))
    assert (tmp_path / "file").read_text().split() in [[letter] * 3 for letter in "abcd"]
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


def test_a_locked_writer_clears_what_a_killed_one_left(tmp_path):
    with atomic(tmp_path / "file", locked=True) as scratch:
        scratch.write_text("old")
    scratch.write_text("half")
    with atomic(tmp_path / "file", locked=True) as scratch:
        assert scratch.read_text() == ""
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


def test_scratch_files_are_recognised(tmp_path):
    with pytest.raises(FileNotFoundError), atomic(tmp_path / "file"):
        remove_scratch_files(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("depth", [101, 5000, 1_000_000])
def test_deeply_nested_json_is_refused(tmp_path, depth):
    def nested(levels):
        (tmp_path / "file").write_text('{"a":' + "[" * (levels - 1) + "]" * (levels - 1) + "}")
        return read_json(tmp_path / "file")

    assert nested(100)
    with pytest.raises(MetaDeltaError, match="nested more than 100 deep"):
        nested(depth)
