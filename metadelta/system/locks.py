"""Keeping two commands from writing one output at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import MetaDeltaError


@contextmanager
def locked(path: Path, wait: bool = False) -> Iterator[None]:
    """Be the only writer of `path`. If there is another, wait for it or else raise.

    The operating system holds the lock, so a command that is killed blocks no other.
    """
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise MetaDeltaError(
            f"Another command is writing {path}. Wait for it, or choose another output."
        ) from None
    try:
        yield
    finally:
        # The file is removed while it is still locked. A waiter that had opened it already finds
        # that it has no links left, and filelock then tries again with a new file.
        with suppress(OSError):  # Windows removes the file on release instead.
            Path(lock.lock_file).unlink()
        lock.release()
