"""Joining concurrent requests into batches."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Batcher(Generic[T, R]):
    """Calls `work` in one thread, on up to `most` items at a time, for a result each.

    A batch is whatever arrived during the last one, so a lone item never waits for others.
    """

    def __init__(self, work: Callable[[Sequence[T]], Sequence[R]], most: int) -> None:
        self._work, self._most = work, most
        self._waiting: deque[tuple[T, Future[R]]] = deque()
        self._thread = ThreadPoolExecutor(1)

    def submit(self, item: T) -> Future[R]:
        future: Future[R] = Future()
        self._waiting.append((item, future))
        self._thread.submit(self._run_batch)
        return future

    def _run_batch(self) -> None:
        taken = [self._waiting.popleft() for _ in range(min(self._most, len(self._waiting)))]
        batch = {future: item for item, future in taken if future.set_running_or_notify_cancel()}
        if not batch:
            return
        try:
            results = list(zip(batch, self._work(list(batch.values())), strict=True))
        except Exception as error:  # Each caller raises it.
            for future in batch:
                future.set_exception(error)
        else:
            for future, result in results:
                future.set_result(result)
