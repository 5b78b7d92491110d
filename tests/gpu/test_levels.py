"""The levels that only a run on cards may use."""

from dataclasses import replace

import pytest
from gpu.learners import IMAGES, LABELS

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.budget.timer import Timer
from metadelta.config import Config, Training, View, WorkerConfig, load_config
from metadelta.data.pool import LabelledImages
from metadelta.data.run_context import RunContext, TestSize
from metadelta.runtime.checkpoints import Checkpoints
from metadelta.runtime.controller import Controller
from metadelta.runtime.run_log import RunLog
from metadelta.runtime.workers.cluster import LocalCluster


@pytest.mark.parametrize("preset", ["default", "large"])
def test_only_cards_go_beyond_one_view_of_224_px(preset):
    workers = load_config(preset).active_workers(128).values()
    assert all(len(views) == 1 and views[0].size <= 224 for w in workers for views in w.levels)
    assert max(view.size for w in workers for view in w.on_gpu().levels[-1]) > 224


def test_a_config_that_sets_levels_inherits_none_for_gpus():
    assert load_config("default").workers["mobilenet"].gpu_levels
    assert load_config("fast").workers["mobilenet"].on_gpu().levels == ((View(128),),)


def test_fit_refuses_them(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("workers: {a: {encoder: strokes, gpu_levels: [[{size: 64}]]}}")
    with pytest.raises(MetaDeltaError, match="gpu_levels of a"):
        FewShotClassifier(config=file).fit(list(IMAGES[:8].permute(0, 2, 3, 1).numpy()), LABELS[:8])


@pytest.mark.parametrize(("device", "sides"), [("cpu", [16]), ("cuda:0", [16, 20])])
def test_a_run_times_and_uses_them_on_cards_alone(
    simulate, workers_in_threads, monkeypatch, device, sides
):
    simulate()
    timed = set()

    def time_work(profiler, work, name, view):
        timed.add(view.size)
        return 1e-4

    monkeypatch.setattr("metadelta.runtime.workers.profiler.Profiler.time_work", time_work)
    worker = WorkerConfig("strokes", levels=((View(16),),), training=Training(max_batches=0))
    config = Config({"a": replace(worker, gpu_levels=((View(16), View(20)),))}, devices=(device,))
    context, run_log = RunContext(None, TestSize(1, 72, 72), "cross-domain", 32, True, 0), RunLog()
    checkpoints, cluster = Checkpoints(None, run_log, resume=False), LocalCluster([device])
    controller = Controller(config, context, Timer.of(200), cluster, run_log, checkpoints)
    learner, _ = controller.meta_train(iter([LabelledImages("a", IMAGES[:8], LABELS[:8])]))
    assert [view.size for view in learner.members["a"].views] == sorted(timed) == sides
