from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metadelta.budget.costs import Workload
from metadelta.budget.estimate import Budget
from metadelta.budget.planner import make_plan
from metadelta.config import load_config
from metadelta.errors import MetaDeltaError

CONFIG = load_config()
AT_128 = {"dinov2": 0.008, "convnext": 0.007, "mobilenet": 0.001, "resnet": 0.002, "scratch": 0.002}


@dataclass
class KnownCosts:
    slowness: float = 1

    def embedding(self, worker, view):
        return AT_128[worker] * ((view.size or 28) / 128) ** 2 * self.slowness

    def training(self, worker, view):
        return 500 * self.embedding(worker, view)

    def adaptation(self, worker, view):
        return 1000 * self.embedding(worker, view)

    def of(self, work, worker, view):
        return getattr(self, work)(worker, view)

    def task(self):
        return 0.05


def plan(seconds, image_size=128, gpus=1, slowness=1, held_out=2000, workers=None, costs=None):
    workers = workers or CONFIG.active_workers(image_size)
    budget = Budget(
        lambda: seconds,
        workers,
        Workload(5000, image_size, tasks=700, task_images=300),
        costs or KnownCosts(slowness),
        devices=gpus,
        slots={name: str(index % gpus) for index, name in enumerate(workers)},
        split=SimpleNamespace(validation_images=held_out, training_images=3000, one_domain=False),
    )
    return make_plan(budget)


def seconds_of(plan, costs):
    total = 700 * costs.task()
    for name, worker in plan.workers.items():
        images = 5000 + plan.validation_images + worker.whitening_images
        total += images * sum(costs.embedding(name, view) for view in worker.views)
        total += worker.batches * costs.training(name, worker.views[0])
        if plan.adaptation_tasks and CONFIG.workers[name].adaptation.steps:
            total += 700 * costs.adaptation(name, worker.views[0])
    return total


@given(st.floats(70, 20_000), st.sampled_from([28, 128]), st.floats(0.05, 4))
def test_every_plan_fits_its_budget(seconds, image_size, slowness):
    chosen = plan(seconds, image_size, slowness=slowness)
    assert seconds_of(chosen, KnownCosts(slowness)) < seconds


def test_a_short_budget_drops_the_dearest_encoders():
    kept = [set(plan(seconds).workers) for seconds in (48, 75, 115, 170)]
    assert kept == [
        {"mobilenet"},
        {"mobilenet", "resnet"},
        {"mobilenet", "resnet", "convnext"},
        {"mobilenet", "resnet", "convnext", "dinov2"},
    ]


def test_more_time_buys_resolution_then_training_then_adaptation():
    plans = [plan(seconds) for seconds in (200, 400, 1500, 20_000)]
    sizes = [chosen.workers["dinov2"].views[0].size for chosen in plans]
    assert sizes == sorted(sizes) and (sizes[0], sizes[-1]) == (126, 224)
    assert [any(w.batches for w in p.workers.values()) for p in plans] == [False, False, True, True]
    assert [p.adaptation_tasks > 0 for p in plans] == [False, False, False, True]


def test_workers_with_a_gpu_each_train_for_longer():
    shared, own = (
        plan(900, gpus=gpus, slowness=0.05).workers["convnext"].batches for gpus in (1, 4)
    )
    assert own > 3 * shared > 0


def test_the_scratch_network_joins_only_if_it_can_be_trained():
    assert plan(900, image_size=28).workers["scratch"].batches >= 300
    assert "scratch" not in plan(60, image_size=28).workers
    unchecked = plan(900, image_size=28, held_out=0)
    assert "scratch" not in unchecked.workers
    assert not any(worker.batches for worker in unchecked.workers.values())


def test_a_hopeless_budget_says_how_much_more_is_needed():
    with pytest.raises(MetaDeltaError, match=r"too small to answer 700 tasks.*Add 34 s"):
        plan(21)


@pytest.mark.parametrize(("seconds", "trained"), [(200, 1), (1000, 2), (10**5, 4)])
def test_networks_from_scratch_join_only_if_they_can_train_and_the_time_is_used(seconds, trained):
    workers = load_config("scratch").workers
    prices = {"conv4": 1e-4, "resnet": 1e-3, "vgg": 2e-3, "googlenet": 3e-3}
    costs = KnownCosts()
    costs.embedding = lambda worker, view: prices[worker]
    chosen = plan(seconds, workers=workers, costs=costs)
    assert list(chosen.workers) == list(workers)[:trained]
    assert all(worker.batches for worker in chosen.workers.values())
    assert seconds > 10_000 or 0.6 * seconds < seconds_of(chosen, costs) < seconds
