"""Starts child processes in milliseconds, by forking a server that has imported their libraries.

The server is a fresh process that only imports and forks, so it holds no CUDA context and no
thread pool. multiprocessing's own fork server would run the parent's main script again.
"""

import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil

from .processes import Channel, Child, cpu_seconds, kill_tree, run_child

# Windows cannot fork, and macOS's system libraries are unsafe after a fork.
CAN_FORK = sys.platform == "linux"

_IDLE_SECONDS = 2.0  # The server outlasts its last child by this much, in case of a restart.
_REPLY_SECONDS = 1.0
_TICK_SECONDS = 0.5


class ForkServer:
    """Starts processes that run `module.function(channel)`, with `preload` already imported.

    The server's process starts with the first child, and frees its memory soon after the last.
    If it is killed, its children end and the next child gets a new server.
    """

    def __init__(
        self, module: str, function: str, preload: Sequence[str], env: dict[str, str]
    ) -> None:
        self._task, self._env = (module, function, preload, os.getpid()), env
        self._server: Child | None = None
        self._children: list[ForkedChild] = []
        self._lock = threading.Lock()

    def start(self) -> "ForkedChild":
        """Return at once. Messages to the child wait in its pipe until it has been forked."""
        with self._lock:
            if self._server is None or self._server.process.poll() is not None:
                self._server = Child(__name__, "_serve", self._env)
                with suppress(OSError):  # A dead server shows as the end of its child.
                    self._server.send(self._task)
            self._children.append(child := ForkedChild(self._server))
        threading.Thread(target=self._stop_when_idle, args=(child,), daemon=True).start()
        return child

    def _stop_when_idle(self, child: "ForkedChild") -> None:
        child.ended.wait()
        time.sleep(_IDLE_SECONDS)
        with self._lock:
            self._children.remove(child)
            if self._server and not self._children:
                self._server.kill()


class ForkedChild(Channel):
    """Like `Child`, but the server is its parent, and reports its id and its exit status."""

    def __init__(self, server: Child) -> None:
        (ours, theirs), (reports, reporter) = Pipe(), Pipe()
        super().__init__(ours)
        self.process: psutil.Process | None = None  # Until it is forked.
        self.ended, self._forked = threading.Event(), threading.Event()
        self._server, self._status = server, -signal.SIGKILL.value
        for end in (theirs, reporter):
            with end, suppress(OSError):
                reduction.send_handle(server.connection, end.fileno(), server.process.pid)
        threading.Thread(target=self._follow, args=(reports,), daemon=True).start()

    def cpu_seconds(self) -> float:
        """The server's time counts too, since its imports are this child's start-up."""
        own = cpu_seconds(self.process) if self.process else 0
        with suppress(psutil.Error):
            own += sum(self._server.process.cpu_times()[:2])
        return own

    def kill(self) -> int:
        """End the process with all that it started, and return its exit status."""
        if not self._forked.wait(_REPLY_SECONDS):  # The server is still importing, or is hung.
            self._server.kill()
        elif self.process:
            kill_tree(self.process)
        self.ended.wait(_REPLY_SECONDS)
        return self._status

    def _follow(self, reports: Connection) -> None:
        try:
            with reports:
                process_id = reports.recv()
                with suppress(psutil.NoSuchProcess):
                    self.process = psutil.Process(process_id)
                self._forked.set()
                self._status = reports.recv()
        except (EOFError, OSError):
            self._status = self._server.kill()
            if self.process:
                kill_tree(self.process)
        finally:
            self._forked.set()
            self.ended.set()


def _serve(channel: Channel) -> None:
    module, function, preload, parent_id = channel.receive()
    importlib.import_module(module)
    for name in preload:
        with suppress(Exception):  # A child that needs the library will report its error.
            importlib.import_module(name)
    gc.freeze()  # Otherwise the children's collections would copy every page of objects.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # An ignored SIGCHLD loses exit statuses.
    # A process must have only one thread when it forks, so the loop takes over the watch.
    channel.stop_watching_parent()
    reporters: dict[Any, Connection] = {}
    with suppress(EOFError, OSError):
        while os.getppid() == parent_id:
            sentinels = [process.sentinel for process in reporters]
            if channel.connection in wait([channel.connection, *sentinels], _TICK_SECONDS):
                end, reporter = (
                    Connection(reduction.recv_handle(channel.connection)) for _ in range(2)
                )
                unused = [channel.connection, reporter, *reporters.values()]
                process = multiprocessing.get_context("fork").Process(
                    target=_enter, args=(module, function, end, os.getpid(), unused)
                )
                with end:
                    process.start()
                reporter.send(process.pid)
                reporters[process] = reporter
            for process in [process for process in reporters if not process.is_alive()]:
                with reporters.pop(process) as reporter:
                    reporter.send(process.exitcode)
    kill_tree(psutil.Process())


def _enter(
    module: str, function: str, end: Connection, parent_id: int, unused: list[Connection]
) -> None:
    for connection in unused:
        connection.close()
    run_child(module, function, Channel(end), parent_id)
