"""The planner's rules, which turn the time that is left into accuracy.

A rule takes a plan and returns one that spends more, if that still fits. `RULES` lists them in
the order in which time is given out.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..config import Plan, WorkerPlan
from .estimate import VALIDATION_TASK_COST, Budget

_VALIDATION_IMAGE_SHARE = 0.12  # Validation takes this share of the number of test images,
_VALIDATION_TASK_SHARE = 0.04  # and decodes tasks for this share of the time.
_MIN_VALIDATION_IMAGES, _MIN_VALIDATION_TASKS = 300, 24
_SCRATCH_SHARE = 0.55  # Beside pretrained workers, networks from scratch get this much spare time.
_WHITENING_SHARE = 0.3  # Whitening gets this share of the spare time.
_MIN_WHITENING_IMAGES = 300
_ADAPTATION_TASKS = 24
# Tails get this share of the spare time before resolution is raised. They gain far more within
# one domain than across domains.
_TAIL_SHARE_WITHIN, _TAIL_SHARE_ACROSS = 0.7, 0.5


def add_encoders(budget: Budget, plan: Plan) -> Plan:
    """Add the other pretrained encoders at their first level, the weightiest first."""
    for name in sorted(pretrained(budget), key=lambda name: -budget.workers[name].weight):
        larger = replace(plan, workers=alone(budget, name).workers | plan.workers)
        plan = _if_it_fits(budget, larger, plan)
    return plan


def add_validation(budget: Budget, plan: Plan) -> Plan:
    wanted = max(_MIN_VALIDATION_IMAGES, _VALIDATION_IMAGE_SHARE * budget.workload.distinct_images)
    if not (images := min(wanted, budget.validation.max_images, budget.split.validation_images)):
        return plan
    seconds = _VALIDATION_TASK_SHARE * budget.seconds_left()
    affordable = seconds / (budget.costs.task() * VALIDATION_TASK_COST)
    tasks = min(max(_MIN_VALIDATION_TASKS, affordable), budget.validation.max_tasks)
    larger = replace(plan, validation_images=int(images), validation_tasks=int(tasks))
    return _if_it_fits(budget, larger, plan)


def whiten_within_domain(budget: Budget, plan: Plan) -> Plan:
    """Whitening gains far more when the test classes are of the training classes' domain."""
    return whiten(budget, plan) if budget.split.one_domain else plan


def train_from_scratch(budget: Budget, plan: Plan) -> Plan:
    """Add each untrained network, if it and the earlier ones can all get enough batches."""
    share = _SCRATCH_SHARE if pretrained(budget) else 1
    trained: list[str] = []
    scratch = [name for name in budget.workers if name not in pretrained(budget)]
    untrained = plan
    for name in sorted(scratch, key=lambda name: name not in plan.workers):
        joined = replace(untrained, workers=untrained.workers | alone(budget, name).workers)
        if plan.validation_images and budget.spare(joined) >= 0:
            shared = _share_out(budget, joined, [*trained, name], share)
            if all(shared.workers[n].batches for n in [*trained, name]):
                plan, untrained, trained = shared, joined, [*trained, name]
    return plan


def raise_levels(budget: Budget, plan: Plan) -> Plan:
    """Give the workers higher resolutions and more views, a level at a time."""
    for level in range(1, max(len(worker.levels) for worker in budget.workers.values())):
        for name in plan.workers:
            levels = budget.workers[name].levels
            if level < len(levels) and plan.workers[name].views == levels[level - 1]:
                plan = _if_it_fits(budget, with_worker(plan, name, views=levels[level]), plan)
    return plan


def whiten(budget: Budget, plan: Plan) -> Plan:
    names = [name for name in pretrained(budget) if name in plan.workers]
    if not (names and plan.validation_images) or any(
        w.whitening_images for w in plan.workers.values()
    ):
        return plan
    affordable = _WHITENING_SHARE * budget.spare(plan) / sum(budget.image(plan, n) for n in names)
    for name in names:
        most = min(budget.workers[name].whitening_images, budget.split.training_images)
        if (images := int(min(affordable, most))) >= _MIN_WHITENING_IMAGES:
            plan = with_worker(plan, name, whitening_images=images)
    return plan


def try_adaptation(budget: Budget, plan: Plan) -> Plan:
    """All the workers that can adapt to each task are tried at it, or none."""
    settings = {name: budget.workers[name].adaptation for name in plan.workers}
    names = [name for name, each in settings.items() if each.steps and not each.always]
    images = budget.workload.task_images * budget.workload.tasks
    # Embedding every task afresh is the least that it costs, and is known without measuring.
    least = images * sum(budget.image(plan, name) for name in names)
    if not (names and plan.validation_images and least < budget.spare(plan)):
        return plan
    return _if_it_fits(budget, replace(plan, adaptation_tasks=_ADAPTATION_TASKS), plan)


def tune_tails(budget: Budget, plan: Plan) -> Plan:
    """Tune copies of the last stages, on cached activations."""
    names = [name for name in _tunable(budget, plan) if budget.workers[name].training.tuned_weight]
    share = _TAIL_SHARE_WITHIN if budget.split.one_domain else _TAIL_SHARE_ACROSS
    return _share_out(budget, plan, names, share)


def fine_tune(budget: Budget, plan: Plan) -> Plan:
    """Give all that is left to the pretrained workers' training."""
    untrained = plan
    for name in (names := _tunable(budget, plan)):
        untrained = with_worker(untrained, name, batches=0)
    return _share_out(budget, untrained, names, share=1)


def deepen(budget: Budget, plan: Plan) -> Plan:
    """A tail that has all the batches that it may have, and time to spare, takes every stage."""
    for name in _tunable(budget, plan):
        settings, own = budget.workers[name].training, plan.workers[name]
        is_full = settings.tuned_weight and 0 < own.batches == settings.max_batches
        if is_full and budget.spare(plan) > budget.training(plan, name):
            plan = _if_it_fits(budget, with_worker(plan, name, deep=True), plan)
    return plan


RULES: list[Callable[[Budget, Plan], Plan]] = [
    add_encoders,
    add_validation,
    whiten_within_domain,
    train_from_scratch,
    tune_tails,
    raise_levels,
    whiten,
    try_adaptation,
    fine_tune,
    deepen,
]


def _tunable(budget: Budget, plan: Plan) -> list[str]:
    """The pretrained workers whose shortest training may fit. The rest are not worth timing."""

    def least_seconds(name: str) -> float:
        settings = budget.workers[name].training
        turns = 4 if settings.rotation and settings.objective == "classes" else 1
        images = (
            settings.classes
            * settings.images
            * turns
            * min(settings.min_batches, settings.max_batches)
        )
        each = budget.costs.of("embedding", name, plan.workers[name].views[0])
        return each * images / (settings.reuse if settings.tuned_weight else 1)

    names = [name for name in pretrained(budget) if name in plan.workers and plan.validation_images]
    return [n for n in names if plan.workers[n].batches or least_seconds(n) < budget.spare(plan)]


def _share_out(budget: Budget, plan: Plan, names: list[str], share: float) -> Plan:
    """Split a share of the spare time, by weight, among each slot's workers that can use it."""
    prices = {n: budget.batch(plan, n) for n in names if budget.workers[n].training.max_batches}

    def batches(name: str, seconds: float) -> int:
        # A tail also makes each test image dearer.
        closing = budget.closing(with_worker(plan, name, batches=1)) - budget.closing(plan)
        return batches_within(budget, plan, name, seconds - closing)

    def part(name: str, among: list[str]) -> float:
        return budget.workers[name].weight / sum(budget.workers[n].weight for n in among)

    def share_of_minimum(name: str) -> float:
        settings = budget.workers[name].training
        least = min(settings.min_batches, settings.max_batches)
        return batches(name, seconds * part(name, sharers)) / least

    for name in prices:  # All that needs timing is timed before the time is shared out.
        batches(name, 0)
    seconds, shared = budget.spare(plan) * share, plan
    for slot in {budget.slots.get(name) for name in prices}:
        sharers = sorted((n for n in prices if budget.slots.get(n) == slot), key=prices.__getitem__)
        while sharers and share_of_minimum(worst := min(sharers[::-1], key=share_of_minimum)) < 1:
            sharers.remove(worst)
        left = seconds
        for position, name in enumerate(sharers):
            own = batches(name, left * part(name, sharers[position:]))
            before, shared = shared, with_worker(shared, name, batches=own)
            # What one worker cannot use goes to the dearer ones.
            left -= budget.training(shared, name) + budget.closing(shared) - budget.closing(before)
    return shared


def batches_within(budget: Budget, plan: Plan, name: str, seconds: float) -> int:
    each = budget.batch(plan, name)
    overhead = budget.training(with_worker(plan, name, batches=1), name) - each
    affordable = (seconds - overhead) / each
    return int(min(affordable, budget.workers[name].training.max_batches)) if affordable > 0 else 0


def pretrained(budget: Budget) -> list[str]:
    return [name for name, worker in budget.workers.items() if worker.pretrained]


def alone(budget: Budget, name: str) -> Plan:
    return Plan({name: WorkerPlan(budget.workers[name].levels[0])})


def image_cost(budget: Budget, plan: Plan) -> float:
    return sum(budget.image(plan, name) for name in plan.workers)


def with_worker(plan: Plan, name: str, **changes: Any) -> Plan:
    return replace(plan, workers=plan.workers | {name: replace(plan.workers[name], **changes)})


def _if_it_fits(budget: Budget, larger: Plan, plan: Plan) -> Plan:
    return larger if budget.spare(larger) >= 0 else plan
