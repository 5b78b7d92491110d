import threading

import pytest

from metadelta.serving.batching import Batcher


def test_a_lone_item_starts_alone_and_those_that_arrive_meanwhile_go_together():
    batches, started, release = [], threading.Event(), threading.Event()

    def work(items):
        batches.append(items)
        started.set()
        release.wait(30)
        return [-item for item in items]

    batcher = Batcher(work, most=3)
    futures = [batcher.submit(0)]
    assert started.wait(30)
    futures += [batcher.submit(item) for item in range(1, 6)]
    assert futures.pop(2).cancel()
    release.set()
    assert [future.result(30) for future in futures] == [0, -1, -3, -4, -5]
    assert batches == [[0], [1, 3], [4, 5]]


def test_a_failed_batch_raises_for_its_callers_and_the_next_one_runs():
    batcher = Batcher(lambda items: [1 / item for item in items], most=3)
    with pytest.raises(ZeroDivisionError):
        batcher.submit(0).result(30)
    assert batcher.submit(2).result(30) == 0.5
