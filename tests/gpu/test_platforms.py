"""What Ray, the challenges' harnesses and the pipe to a card's worker require."""

import importlib
import os
import pickle
import threading
from multiprocessing import Pipe
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gpu.learners import IMAGES, LABELS, answer, tiny_learner
from helpers import wait_until

from metadelta.budget.timer import Timer
from metadelta.config import Config, WorkerConfig
from metadelta.data.batches import Batch
from metadelta.harness.ingestion.runner import _explain
from metadelta.runtime.data_manager import BUFFER_BATCHES, DataManager
from metadelta.runtime.run_log import RunLog
from metadelta.runtime.workers.cluster import LocalCluster, _ProcessHandle
from metadelta.runtime.workers.remote import remote_engines
from metadelta.runtime.workers.worker import Worker, serve_on_gpu
from metadelta.submission import interface_2021
from metadelta.system.processes import Channel


def test_a_local_ray_cluster_would_ask_no_cloud_where_it_runs(monkeypatch):
    """Ray's own code decides, with its start and its requests replaced by mocks."""
    from ray._common.usage import usage_lib

    from metadelta.runtime.workers.ray_cluster import RayCluster

    probes, seen, before = [], {}, dict(os.environ)
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: probes.append(1))
    monkeypatch.setattr("ray.init", lambda *_, **__: seen.update(os.environ, home=Path.home()))
    RayCluster("local")
    usage_lib.get_cluster_config_to_report(str(seen["home"] / "ray_bootstrap_config.yaml"))
    assert not probes and seen["RAY_USAGE_STATS_ENABLED"] == "0" and dict(os.environ) == before
    usage_lib.get_cluster_config_to_report(str(seen["home"] / "missing.yaml"))
    assert probes


def test_a_remote_place_gets_only_its_share_and_no_adapted_encoder(workers_in_threads, monkeypatch):
    learner, handle, sent = tiny_learner(adapts=True).on(["cpu"], "float32"), Worker.handle, []

    def watched(worker, method, arguments):
        if method == "embed_as":
            sent.append(arguments[1].untyped_storage().nbytes() / arguments[1].nbytes)
        return handle(worker, method, arguments)

    monkeypatch.setattr(Worker, "handle", watched)
    config = Config({"a": WorkerConfig("conv4")}, devices=("cpu",), precision="float32")
    engines = remote_engines(LocalCluster(["cpu"]), learner.members, config, Timer.of(99), RunLog())
    remote = learner.on(["cpu"], "float32", engines=engines * 2)
    np.testing.assert_allclose(answer(remote), answer(learner), atol=1e-4)
    assert sent == [1, 1, 1]


def test_batches_follow_their_call_and_an_error_leaves_the_pipe_in_step(monkeypatch):
    def train(worker, stretch, schedule):
        return [schedule / number for number in stretch]

    monkeypatch.setattr(Worker, "train", train)
    ours, theirs = map(Channel, Pipe())
    threading.Thread(target=serve_on_gpu, args=(theirs,), daemon=True).start()
    child = SimpleNamespace(send=ours.send, receive=ours.receive, cpu_seconds=lambda: 0)
    handle = _ProcessHandle(child, streams_batches=True)
    assert handle.exchange("train", ([1, 0, 2, 4], 8), 60)[0] == "failed"
    assert handle.exchange("train", ([1, 2, 4], 8), 60) == ("done", [8, 4, 2])
    ours.connection.close()


def test_the_buffer_of_a_quick_worker_grows_to_a_whole_stretch():
    drawn, ready = [], threading.Semaphore(0)

    def stream():
        while ready.acquire():
            drawn.append(1)
            yield Batch(IMAGES[:2], LABELS[:2])

    with DataManager() as data:
        data.feed({"quick": stream()})
        buffer = data.buffer("quick")
        for _ in range(40):  # Each batch comes only after the worker has begun to wait for it.
            threading.Timer(0.01, ready.release).start()
            next(buffer)
        ready.release(100)
        wait_until(lambda: len(drawn) > 40 + 4 * BUFFER_BATCHES, seconds=10)
    assert len(drawn) <= 40 + 32


def test_tensorflow_is_told_to_share_the_card(monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH")
    importlib.reload(interface_2021)
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


def test_a_submission_that_pickles_its_model_is_told_how_to_load_it(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "model.pt")
    with pytest.raises(pickle.UnpicklingError) as caught:
        torch.load(tmp_path / "model.pt")
    assert "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1" in _explain(caught.value)
