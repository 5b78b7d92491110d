"""Decoding many images in threads, and listing those that fail."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from ...errors import MetaDeltaError, listing
from ...system.hardware import usable_cores

CHUNK = 64  # The number of images that are decoded ahead, and that are embedded together.

_MAX_THREADS = 16  # Each thread keeps some tens of megabytes that it has freed.

T = TypeVar("T")
R = TypeVar("R")


def decode_each(
    decode: Callable[[T], R],
    items: Iterable[T],
    is_slow: Callable[[T], bool] = lambda _: True,
    ahead: int = CHUNK,
) -> Iterator[tuple[T, R | MetaDeltaError]]:
    """Yield each item with its result or error, in order, while threads decode the next chunk.

    An item that is not slow is decoded by the calling thread, which costs less.
    """

    def attempt(item: T) -> tuple[T, R | MetaDeltaError]:
        try:
            return item, decode(item)
        except MetaDeltaError as error:
            return item, MetaDeltaError(str(error))  # The traceback would keep the pixels alive.

    threads = ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS))
    pending: deque[Callable[[], tuple[T, R | MetaDeltaError]]] = deque()
    try:
        for item in items:
            job = partial(attempt, item)
            pending.append(threads.submit(job).result if is_slow(item) else job)
            if len(pending) > ahead:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()
    finally:
        threads.shutdown(cancel_futures=True)


def decode_all(
    decode: Callable[[T], R], items: Iterable[T], is_slow: Callable[[T], bool] = lambda _: True
) -> Iterator[R]:
    """Yield the results. At a failure, stop yielding and read on, to name all failures at once."""
    problems = []
    for _, outcome in decode_each(decode, items, is_slow):
        if isinstance(outcome, MetaDeltaError):
            problems.append(str(outcome))
        elif not problems:
            yield outcome
    if problems:
        raise MetaDeltaError(f"Replace or remove these images:{listing(problems, most=1000)}")
