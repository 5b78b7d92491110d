"""A real `metadelta run` on the sample data, with faults from within and from outside."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from .faults import CUES, FULL_DISK_BYTES

ROOT = Path(__file__).parents[1]

_TICK_SECONDS = 0.05
_FAMILY_SECONDS = 0.2
# Stands in for a container: psutil reports a machine that holds the run and nothing else.
# Pss_Anon counts once the pages that forked processes share, and leaves out the page cache.
_SMALL_MACHINE = """
import os, re, psutil
real = psutil.virtual_memory
def virtual_memory():
    root = psutil.Process(int(os.environ.setdefault("RUN_ROOT", str(os.getpid()))))
    used = 0
    for process in [root, *root.children(recursive=True)]:
        try:
            with open(f"/proc/{{process.pid}}/smaps_rollup") as file:
                used += 1024 * sum(map(int, re.findall(r"Pss_Anon: +([0-9]+)", file.read())))
        except OSError:
            pass
    return real()._replace(total={0}, available={0} - used)
psutil.virtual_memory = virtual_memory
virtual_memory()
"""


class Trouble:
    """Everything happens in `folder`, which is also the run's temporary folder."""

    def __init__(
        self,
        folder: Path,
        config: dict[str, Any],
        cues: dict[str, list[Any]] | None = None,
        memory_bytes: int | None = None,
    ) -> None:
        self.folder, self.ingestion = folder, folder / "out" / "ingestion"
        (folder / "tmp").mkdir(parents=True)
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        (folder / CUES).write_text(json.dumps(cues or {}))
        if memory_bytes:
            (folder / "sitecustomize.py").write_text(_SMALL_MACHINE.format(memory_bytes))
        self._family: set[psutil.Process] = set()

    def start(self, *arguments: object, full_disk: bool = False) -> "Trouble":
        command = ["run", "--out", "out", "--config", "config.yaml", *map(str, arguments)]
        paths = {
            "PYTHONPATH": f"{self.folder}{os.pathsep}{ROOT}",
            "TMPDIR": str(self.folder / "tmp"),
        }
        self._began = time.monotonic()
        with (self.folder / "printed.txt").open("w") as printed:
            self.process = psutil.Popen(
                [sys.executable, "-m", "metadelta", *command],
                cwd=self.folder,
                env=os.environ | paths,
                stdout=printed,
                stderr=subprocess.STDOUT,
                preexec_fn=lambda: _prepare_process(full_disk),
            )
        return self

    def until(self, condition: Callable[[], object]) -> bool:
        """Wait, and return whether the condition came true before the command ended."""
        next_look = 0.0
        while self.process.poll() is None:
            if time.monotonic() > next_look:  # Listing processes costs more than a tick should.
                next_look = time.monotonic() + _FAMILY_SECONDS
                self._note_family()
            if condition():
                self._note_family()
                return True
            time.sleep(_TICK_SECONDS)
        return False

    def halve_speed(self) -> None:
        """Until the command ends, stop all its processes for half of the time."""

        def pause() -> None:
            family = [self.process, *self._family]
            for action, seconds in (("suspend", _TICK_SECONDS), ("resume", 0)):
                for process in family:
                    with suppress(psutil.NoSuchProcess):
                        getattr(process, action)()
                time.sleep(seconds)

        self.until(pause)

    def finish(self) -> int:
        self.until(lambda: False)
        self.seconds = time.monotonic() - self._began
        return int(self.process.wait() or 0)

    @property
    def controller(self) -> psutil.Process:
        return self.process.children()[0]

    @property
    def printed(self) -> str:
        return (self.folder / "printed.txt").read_text()

    @property
    def report(self) -> dict[str, Any]:
        path = self.ingestion / "logs" / "report.json"
        return json.loads(path.read_text()) if path.exists() else {}

    @property
    def is_scored(self) -> bool:
        return (self.folder / "out" / "scoring" / "scores.txt").exists()

    def survivors(self, seconds: float = 5) -> list[psutil.Process]:
        """The run's processes that are still there after so long."""
        return survivors(self._family, seconds)

    def litter(self) -> list[Path]:
        """torch makes one empty folder of its own, for all programs, when it is imported."""
        left = [*self.folder.rglob("*.part"), *(self.folder / "tmp").rglob("*")]
        return [path for path in left if not path.name.startswith("torchinductor_")]

    def _note_family(self) -> None:
        with suppress(psutil.Error):
            self._family |= set(self.process.children(recursive=True))


def survivors(processes: Iterable[psutil.Process], seconds: float = 5) -> list[psutil.Process]:
    """Wait for the processes to end, and return those that have not."""
    alive, end = list(processes), time.monotonic() + seconds
    while (alive := list(filter(_is_alive, alive))) and time.monotonic() < end:
        time.sleep(_TICK_SECONDS)
    return alive


def _prepare_process(full_disk: bool) -> None:
    # A shell starts background jobs with SIGINT ignored, and their children inherit that.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if full_disk:  # No file may grow to the size of an encoder's weights.
        resource.setrlimit(resource.RLIMIT_FSIZE, (FULL_DISK_BYTES, FULL_DISK_BYTES))


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
