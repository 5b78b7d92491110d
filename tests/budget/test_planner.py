import math
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metadelta.budget.costs import MeasuredCosts, Workload
from metadelta.budget.estimate import Budget
from metadelta.budget.planner import make_plan, plan_again
from metadelta.config import load_config
from metadelta.errors import MetaDeltaError

CONFIG = load_config()
AT_128 = {"dinov2": 0.008, "convnext": 0.007, "mobilenet": 0.001, "resnet": 0.002, "scratch": 0.002}
PRETRAINED = [name for name, worker in CONFIG.workers.items() if worker.pretrained]


@dataclass
class KnownCosts:
    slowness: float = 1

    def embedding(self, worker, view):
        return AT_128[worker] * ((view.size or 28) / 128) ** 2 * self.slowness

    def training(self, worker, view):
        return (25 if worker in PRETRAINED else 500) * self.embedding(worker, view)

    def adaptation(self, worker, view):
        return 1000 * self.embedding(worker, view)

    def of(self, work, worker, view):
        return getattr(self, work)(worker, view)

    def tail(self, worker, view):
        return self.embedding(worker, view) / 3

    def deep_training(self, worker, view):
        return 3 * self.training(worker, view)

    def time_again(self, seconds):
        return False

    def task(self):
        return 0.05


def budget_of(seconds, image_size=128, gpus=1, slowness=1, held_out=2000, workers=None, costs=None):
    workers = workers or CONFIG.active_workers(image_size)
    return Budget(
        lambda: seconds,
        workers,
        Workload(5000, image_size, tasks=700, task_images=300),
        costs or KnownCosts(slowness),
        devices=gpus,
        slots={name: str(index % gpus) for index, name in enumerate(workers)},
        split=SimpleNamespace(validation_images=held_out, training_images=3000, one_domain=False),
    )


def plan(*arguments, **options):
    return make_plan(budget_of(*arguments, **options))


def seconds_of(plan, costs):
    total = 700 * costs.task()
    for name, worker in plan.workers.items():
        images = 5000 + plan.validation_images + worker.whitening_images
        total += images * sum(costs.embedding(name, view) for view in worker.views)
        total += worker.batches * costs.training(name, worker.views[0])
        if worker.batches and name in PRETRAINED:
            total += 5000 * costs.tail(name, worker.views[0])
        if plan.adaptation_tasks and CONFIG.workers[name].adaptation.steps:
            total += 700 * costs.adaptation(name, worker.views[0])
    return total


@given(st.floats(70, 20_000), st.sampled_from([28, 128]), st.floats(0.05, 4))
def test_every_plan_fits_its_budget(seconds, image_size, slowness):
    chosen = plan(seconds, image_size, slowness=slowness)
    assert seconds_of(chosen, KnownCosts(slowness)) < seconds


def test_a_short_budget_drops_the_dearest_encoders():
    kept = [set(plan(seconds).workers) for seconds in (48, 75, 115, 190)]
    assert kept == [
        {"mobilenet"},
        {"mobilenet", "resnet"},
        {"mobilenet", "resnet", "convnext"},
        {"mobilenet", "resnet", "convnext", "dinov2"},
    ]


def test_more_time_buys_tuning_and_resolution_then_adaptation_and_depth():
    plans = [plan(seconds) for seconds in (170, 400, 1500, 20_000)]
    sizes = [chosen.workers["dinov2"].views[0].size for chosen in plans]
    batches = [sum(worker.batches for worker in chosen.workers.values()) for chosen in plans]
    assert sizes == sorted(sizes) and sizes[0] == 168 and sizes[-1] >= 224
    assert batches == sorted(batches) and batches[1] > 0
    assert [p.adaptation_tasks > 0 for p in plans] == [False, False, False, True]
    assert [p.workers["dinov2"].deep for p in plans] == [False, False, False, True]


def test_workers_with_a_gpu_each_train_for_longer():
    def batches(gpus):
        budget = budget_of(400, gpus=gpus)
        budget = replace(budget, workers=at_first_level(budget.workers))
        return make_plan(budget).workers["dinov2"].batches

    assert batches(4) > 3 * batches(1) > 0


def at_first_level(workers):
    return {name: replace(worker, levels=worker.levels[:1]) for name, worker in workers.items()}


@pytest.mark.parametrize("seconds", [235, 600])
def test_the_second_plan_spends_what_turns_up_spare(seconds):
    budget = budget_of(seconds)
    first = make_plan(budget)
    left = seconds - sum(budget.preparing(first, name) for name in first.workers)
    second = plan_again(replace(budget, seconds_left=lambda: left), first, able=first.workers)
    training = sum(worker.seconds for worker in second.workers.values())
    assert all(second.workers[n].batches >= own.batches for n, own in first.workers.items())
    assert 0.85 * seconds < seconds - left + training + second.closing_seconds <= seconds


@pytest.mark.parametrize(("seconds", "noisy"), [(600, "dinov2"), (60, "task")])
def test_one_noisy_timing_neither_lowers_a_plan_nor_ends_a_run(seconds, noisy):
    known, noise = KnownCosts(), {noisy: 15}
    costs = MeasuredCosts(
        lambda work, name, view: known.of(work, name, view) * noise.pop(name, 1),
        lambda: known.task() * noise.pop("task", 1),
    )
    assert plan(seconds, costs=costs) == plan(seconds)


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
    costs.training = lambda worker, view: 500 * prices[worker]
    chosen = plan(seconds, workers=workers, costs=costs)
    assert list(chosen.workers) == list(workers)[:trained]
    assert all(worker.batches for worker in chosen.workers.values())
    assert seconds > 10_000 or 0.6 * seconds < seconds_of(chosen, costs) < seconds


def test_a_lost_worker_leaves_its_time_to_the_others():
    budget = budget_of(600)
    first = make_plan(budget)
    costs = KnownCosts()
    costs.tail = lambda worker, view: math.inf if worker == "mobilenet" else 0.001
    second = plan_again(replace(budget, costs=costs), first, able=["dinov2"])
    assert first.workers["mobilenet"].batches > second.workers["mobilenet"].batches == 0
    assert second.workers["dinov2"].batches > first.workers["dinov2"].batches
