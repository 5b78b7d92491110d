"""Live progress on a terminal; plain lines anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..harness.ingestion.watchdog import Observer, Status

_HEARTBEAT_SECONDS = 30


@contextmanager
def progress(console: Console) -> Iterator[Observer]:
    """Yield the function that ingestion calls with its status."""
    if not console.is_terminal:
        yield _PlainLines(console)
        return
    latest: list[Status] = []

    def remember(status: Status) -> None:
        latest[:] = [status]

    def render() -> RenderableType:
        return _panel(latest[0]) if latest else Text("checking the data")

    with Live(console=console, get_renderable=render, refresh_per_second=2):
        yield remember


class _PlainLines:
    """Prints whatever has changed, and now and then a sign of life."""

    def __init__(self, console: Console) -> None:
        self._console, self._began, self._last = console, time.time(), time.time()
        self._shown: dict[str, str] = {}

    def __call__(self, status: Status) -> None:
        lines = {name: f"  {name}: {_state(worker)}" for name, worker in _workers(status).items()}
        lines |= {note: note for note in status.report.get("notes", [])}
        if _phase(status) != self._shown.get("") or time.time() - self._last > _HEARTBEAT_SECONDS:
            self._shown[""], self._last = _phase(status), time.time()
            self._print(_headline(status))
        for key, line in lines.items():
            if self._shown.get(key) != line:
                self._shown[key] = line
                self._print(line)

    def _print(self, line: str) -> None:
        self._console.out(f"[{time.time() - self._began:4.0f} s] {line}", highlight=False)


def _panel(status: Status) -> RenderableType:
    workers = Table.grid(padding=(0, 2))
    for name, worker in _workers(status).items():
        workers.add_row(Text(name, "cyan"), Text(_state(worker)))
    notes = [Text(note, "yellow") for note in status.report.get("notes", [])]
    bar = Table.grid()
    bar.add_row(ProgressBar(status.tasks, status.answered, width=50))
    return Group(Text(_headline(status), "bold"), bar, workers, *notes)


def _workers(status: Status) -> dict[str, dict[str, Any]]:
    return status.report.get("workers", {})


def _phase(status: Status) -> str:
    if status.phase == "meta-training" and "phase" in status.report:
        return f"meta-training: {status.report['phase']}"
    return status.phase


def _headline(status: Status) -> str:
    parts = [_phase(status)]
    if status.phase == "meta-testing":
        parts.append(f"{status.answered} of {status.tasks} tasks")
    if status.deadline:
        parts.append(f"{max(0, status.deadline - time.time()):.0f} s left")
    return ", ".join(parts)


def _state(worker: dict[str, Any]) -> str:
    parts = [worker.get("status", ""), worker.get("views", "")]
    if worker.get("whitened"):
        parts.append("whitened")
    if worker.get("planned"):
        parts.append(f"{worker.get('batches', 0)} of {worker['planned']} batches")
    if "accuracy" in worker:
        parts.append(f"validation {100 * worker['accuracy']:.1f}")
    return "; ".join(filter(None, parts))
