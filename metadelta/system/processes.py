"""Child processes that start from this module and never outlive their parent.

Forking the parent is unsafe once it has used CUDA, and multiprocessing's spawn would run its main
script again. Messages are plain pickles on a pipe, so tensors need no shared memory and no file
descriptors.
"""

import importlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe, connection
from typing import Any

import psutil

_ENTRY = f"import sys; sys.path[:] = sys.argv[5:]; from {__name__} import _enter; _enter()"


class Channel:
    """One end of the pipe between a parent and its child."""

    def __init__(self, end: Any) -> None:
        self.connection = end
        self._sending = threading.Lock()
        # In a child: what to do before it ends with its parent, and how to end that watch.
        self.when_orphaned: Callable[[], None] = lambda: None
        self.stop_watching_parent: Callable[[], None] = lambda: None

    def send(self, message: object) -> None:
        with self._sending:
            self.connection.send_bytes(pickle.dumps(message, protocol=5))

    def receive(self, timeout: float | None = None) -> Any:
        """Raises TimeoutError if nothing comes, and EOFError if the other side has gone."""
        if not self.connection.poll(timeout):
            raise TimeoutError
        return pickle.loads(self.connection.recv_bytes())


class Child(Channel):
    """A process that runs `module.function(channel)`. The parent need not import that module."""

    def __init__(self, module: str, function: str, env: dict[str, str] | None = None) -> None:
        ours, theirs = Pipe()
        super().__init__(ours)
        handle = theirs.fileno()
        inheritance: dict[str, Any] = {"pass_fds": [handle]}
        if sys.platform == "win32":
            os.set_handle_inheritable(handle, True)
            inheritance = {"close_fds": False}
        arguments = [module, function, str(handle), str(os.getpid()), *map(str, sys.path)]
        self.process = psutil.Popen(
            [sys.executable, "-c", _ENTRY, *arguments],
            stdin=subprocess.DEVNULL,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})},
            **inheritance,
        )
        theirs.close()

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.process)

    def kill(self) -> int:
        """End the process with all that it started, and return its exit status."""
        kill_tree(self.process)
        return int(self.process.wait() or 0)


def process_start_time() -> float:
    """When this process began, by `time.time()`. Budgets count the interpreter's start-up too."""
    if sys.platform == "linux":
        # Boot time is only known to the second, so take the age by the boot clock.
        since_boot = psutil.Process().create_time() - psutil.boot_time()
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot
        if abs(time.time() - age - psutil.Process().create_time()) < 2:
            return time.time() - age
    return min(time.time(), psutil.Process().create_time())


def cpu_seconds(root: psutil.Process) -> float:
    """The processor time of a process and its descendants.

    On Windows, a virtual environment's python.exe is an idle launcher whose child does the work.
    """
    total = 0.0
    for process in family(root):
        with suppress(psutil.Error):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def family(root: psutil.Process) -> list[psutil.Process]:
    """A process's descendants and then itself, or nothing if it has ended."""
    with suppress(psutil.NoSuchProcess):
        return [*root.children(recursive=True), root]
    return []


def kill_tree(root: psutil.Process) -> None:
    for process in family(root):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def run_child(module: str, function: str, channel: Channel, parent_id: int) -> None:
    """Call `module.function(channel)`, and end this process as soon as its parent has ended."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    stopped = threading.Event()
    watch = threading.Thread(target=_end_with, args=(parent_id, channel, stopped), daemon=True)
    watch.start()

    def stop_watching() -> None:
        stopped.set()
        watch.join()

    channel.stop_watching_parent = stop_watching
    target: Callable[[Channel], None] = getattr(importlib.import_module(module), function)
    try:
        target(channel)
    except (BrokenPipeError, ConnectionResetError):  # The parent has gone, and no one is listening.
        watch.join()


def _end_with(parent_id: int, channel: Channel, stopped: threading.Event) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            if stopped.wait(0.5):
                return
    channel.when_orphaned()
    kill_tree(psutil.Process())


def _enter() -> None:
    module, function, handle, parent_id = sys.argv[1:5]
    del sys.argv[1:]
    end = getattr(connection, "PipeConnection", connection.Connection)(int(handle))
    run_child(module, function, Channel(end), int(parent_id))
