import itertools
import threading
import time
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest
import torch
from helpers import wait_until

from metadelta.data.pool import LabelledImages
from metadelta.errors import MetaDeltaError
from metadelta.runtime.data_manager import BUFFER_BATCHES, DataManager
from metadelta.runtime.workers.cluster import LocalCluster, WorkerLost
from metadelta.runtime.workers.pool import WorkerPool
from metadelta.system.devices import find_devices, usable_cores


def test_a_slow_worker_neither_starves_the_others_nor_hoards():
    slow = itertools.count()
    with DataManager() as data:
        data.feed({"slow": slow, "quick": itertools.count()})
        assert [data.take("quick") for _ in range(200)] == list(range(200))
        assert next(slow) == BUFFER_BATCHES


def test_the_data_threads_errors_reach_the_controller():
    def broken():
        raise KeyError("the real cause")
        yield

    with DataManager() as data:
        with pytest.raises(KeyError, match="the real cause"):
            data.load(broken(), seconds=9)()
        data.feed({"worker": broken()})
        with pytest.raises(KeyError, match="the real cause"):
            data.take("worker")


def test_loading_ends_when_nothing_new_comes():
    lot = LabelledImages("set", torch.rand(2, 3, 4, 4), torch.arange(2))
    with DataManager() as data:
        data.load(itertools.repeat(lot), seconds=999)()
        assert (data.lots_loaded, data.pool.bytes) == (31, 2 * 48)


@pytest.mark.parametrize(
    ("gpus", "expected"), [(0, ["cpu"] * 4), (3, ["cuda:0", "cuda:1", "cuda:2", "cuda:0"])]
)
def test_workers_are_dealt_round_robin_and_take_turns(monkeypatch, gpus, expected):
    names = [f"cuda:{index}" for index in range(gpus)]
    monkeypatch.setattr("metadelta.system.devices.visible_gpus", lambda: names)
    monkeypatch.setattr("metadelta.system.devices.gpu_faults", dict.fromkeys(names, ""))
    cluster, busy, most = LocalCluster(), Counter(), Counter()

    def start(place, sharers):
        def exchange(*_):
            busy[place] += 1
            most[place] = max(most[place], busy[place])
            time.sleep(0.02)
            busy[place] -= 1
            return "done", None

        return SimpleNamespace(exchange=exchange, close=lambda: None)

    monkeypatch.setattr(cluster, "start", start)
    with WorkerPool(cluster, list("abcd"), patience=lambda: 9) as pool:
        callers = [threading.Thread(target=pool.call, args=(name, "train")) for name in "abcd"]
        for step in ("start", "join"):
            for caller in callers:
                getattr(caller, step)()
        assert [place.device for place in pool.slots.values()] == expected
    assert set(most.values()) == {1}
    assert sum(place.threads for place in most) <= max(usable_cores(), gpus)


def test_a_missing_device_is_named():
    with pytest.raises(MetaDeltaError, match="no device 'cuda:99'"):
        find_devices(["cuda:99"])


@pytest.mark.slow
def test_workers_that_die_or_hang_are_dismissed():
    others = set(psutil.Process().children())
    with WorkerPool(LocalCluster(["cpu"]), ["dead", "hung"], patience=lambda: 1) as pool:
        (server,) = set(psutil.Process().children()) - others
        wait_until(lambda: len(server.children()) == 2)
        dead, hung = sorted(server.children(), key=lambda p: p.pid)
        dead.kill()
        hung.suspend()
        with pytest.raises(WorkerLost, match="ended with status"):
            pool.call("dead", "state")
        with pytest.raises(WorkerLost, match="no answer in 1 s"):
            pool.call("hung", "embed", bytes(10_000_000))  # More than the pipe holds.
        assert pool.names == [] and not hung.is_running()
