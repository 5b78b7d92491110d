"""Child processes that start from this module and never outlive their parent.

Fork is unsafe once CUDA has been touched, and multiprocessing's spawn would run the parent's main
script again. Messages are plain pickles on a pipe: they need no shared memory, and no file
descriptor a tensor.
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
        self._end = end
        self._sending = threading.Lock()
        self.when_orphaned: Callable[[], None] = lambda: None  # A child's last act.

    def send(self, message: object) -> None:
        with self._sending:
            self._end.send_bytes(pickle.dumps(message, protocol=5))

    def receive(self, timeout: float | None = None) -> Any:
        """Raises TimeoutError if nothing comes, and EOFError if the other side has gone."""
        if not self._end.poll(timeout):
            raise TimeoutError
        return pickle.loads(self._end.recv_bytes())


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

    def kill(self) -> int:
        """End the process with all that it started, and return its exit status."""
        _kill_tree(self.process)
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


def _kill_tree(root: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _end_with(parent_id: int, channel: Channel) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    channel.when_orphaned()
    _kill_tree(psutil.Process())


def _enter() -> None:
    module, function, handle, parent_id = sys.argv[1:5]
    del sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    channel = Channel(getattr(connection, "PipeConnection", connection.Connection)(int(handle)))
    threading.Thread(target=_end_with, args=(int(parent_id), channel), daemon=True).start()
    target: Callable[[Channel], None] = getattr(importlib.import_module(module), function)
    try:
        target(channel)
    except (BrokenPipeError, ConnectionResetError):  # The parent has gone, and no one is listening.
        _end_with(int(parent_id), channel)
