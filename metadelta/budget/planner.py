"""Turning the time that is left into accuracy.

A rule takes a plan and returns one that spends more, if that still fits. `RULES` lists them in
the order in which time is given out.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..config import Plan, WorkerPlan
from ..errors import MetaDeltaError
from .allowances import MARGIN, SAVING_SECONDS
from .estimate import VALIDATION_TASK_COST, Budget

_VALIDATION_IMAGE_SHARE = 0.12  # Validation takes this share of the number of test images,
_VALIDATION_TASK_SHARE = 0.04  # and decodes tasks for this share of the time.
_MIN_VALIDATION_IMAGES, _MIN_VALIDATION_TASKS = 300, 24
_SCRATCH_SHARE = 0.55  # Beside pretrained workers, networks from scratch get this much spare time.
_WHITENING_SHARE = 0.4  # Whitening gets this share of the spare time.
_MIN_WHITENING_IMAGES = 300
_ADAPTATION_TASKS = 24


class NoWorkerLeft(MetaDeltaError):
    def __init__(self) -> None:
        super().__init__("Every encoder failed; the messages above say why.")


def make_plan(budget: Budget, may_refuse: Callable[[], bool] = lambda: True) -> Plan:
    """Start from the cheapest encoder alone, and apply every rule.

    If even that does not fit, and `may_refuse`, the error says how much more time is needed.
    """
    names = _pretrained(budget) or list(budget.workers)
    plan = min((_alone(budget, name) for name in names), key=lambda p: _image_cost(budget, p))
    if not math.isfinite(budget.closing(plan)):
        raise NoWorkerLeft
    # It is better to try with no margin than to refuse what may well fit.
    shortfall = budget.closing(plan) + SAVING_SECONDS - budget.seconds_left()
    if shortfall > 0 and may_refuse():
        load, more = budget.workload, math.ceil(shortfall * 1.3 + 5)
        work = (
            f"to answer {load.tasks} tasks" if load.tasks else f"for {load.distinct_images} images"
        )
        raise MetaDeltaError(
            f"The time budget is too small {work}. Add {more} s or more: even the cheapest "
            "encoder alone needs that here."
        )
    for rule in RULES:
        plan = rule(budget, plan)
    return replace(
        plan,
        workers={name: plan.workers[name] for name in budget.workers if name in plan.workers},
        closing_seconds=round(budget.closing(plan) * (1 + MARGIN) / 2 + SAVING_SECONDS, 1),
    )


def add_encoders(budget: Budget, plan: Plan) -> Plan:
    """Add the other pretrained encoders at their first level, the cheapest first."""
    others = [_alone(budget, name) for name in _pretrained(budget) if name not in plan.workers]
    for other in sorted(others, key=lambda p: _image_cost(budget, p)):
        plan = _if_it_fits(budget, replace(plan, workers=plan.workers | other.workers), plan)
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
    """Add each untrained network that can get enough batches, and leave earlier ones theirs."""
    share = _SCRATCH_SHARE if _pretrained(budget) else 1
    trained: list[str] = []
    scratch = [name for name in budget.workers if name not in _pretrained(budget)]
    untrained = plan
    for name in sorted(scratch, key=lambda name: name not in plan.workers):
        joined = replace(untrained, workers=untrained.workers | _alone(budget, name).workers)
        if plan.validation_images and (spare := budget.spare(joined)) >= 0:
            shared = _share_out(budget, joined, [*trained, name], spare * share)
            if all(shared.workers[n].batches for n in [*trained, name]):
                plan, untrained, trained = shared, joined, [*trained, name]
    return plan


def raise_levels(budget: Budget, plan: Plan) -> Plan:
    """Give the workers higher resolutions and more views, a level at a time."""
    for level in range(1, max(len(worker.levels) for worker in budget.workers.values())):
        for name in plan.workers:
            levels = budget.workers[name].levels
            if level < len(levels) and plan.workers[name].views == levels[level - 1]:
                plan = _if_it_fits(budget, _with(plan, name, views=levels[level]), plan)
    return plan


def whiten(budget: Budget, plan: Plan) -> Plan:
    names = [name for name in _pretrained(budget) if name in plan.workers]
    if not (names and plan.validation_images) or any(
        w.whitening_images for w in plan.workers.values()
    ):
        return plan
    affordable = _WHITENING_SHARE * budget.spare(plan) / sum(budget.image(plan, n) for n in names)
    for name in names:
        most = min(budget.workers[name].whitening_images, budget.split.training_images)
        if (images := int(min(affordable, most))) >= _MIN_WHITENING_IMAGES:
            plan = _with(plan, name, whitening_images=images)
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


def fine_tune(budget: Budget, plan: Plan) -> Plan:
    def forward_passes(name: str) -> float:
        settings = budget.workers[name].training
        images = settings.classes * settings.images * (4 if settings.rotation else 1)
        each = budget.costs.of("embedding", name, plan.workers[name].views[0])
        return each * images * settings.min_batches

    if not plan.validation_images:
        return plan
    # What cannot fit is not worth measuring.
    names, spare = [n for n in _pretrained(budget) if n in plan.workers], budget.spare(plan)
    return _share_out(budget, plan, [n for n in names if forward_passes(n) < spare], spare)


RULES: list[Callable[[Budget, Plan], Plan]] = [
    add_encoders,
    add_validation,
    whiten_within_domain,
    train_from_scratch,
    raise_levels,
    whiten,
    try_adaptation,
    fine_tune,
]


def _share_out(budget: Budget, plan: Plan, names: list[str], seconds: float) -> Plan:
    """Split each slot's time evenly among those of its workers that can use their share."""
    before = budget.seconds_left()
    prices = {n: budget.batch(plan, n) for n in names if budget.workers[n].training.max_batches}
    seconds -= before - budget.seconds_left()

    def batches_within(name: str, seconds: float) -> int:
        settings = budget.workers[name].training
        affordable = (seconds - settings.rounds * budget.validating(plan, name)) / prices[name]
        is_enough = affordable >= min(settings.min_batches, settings.max_batches)
        return int(min(affordable, settings.max_batches)) if is_enough else 0

    for slot in {budget.slots.get(name) for name in prices}:
        sharers = sorted((n for n in prices if budget.slots.get(n) == slot), key=prices.__getitem__)
        while not all(batches_within(name, seconds / len(sharers)) for name in sharers):
            sharers.pop()
        for name in sharers:
            plan = _with(plan, name, batches=batches_within(name, seconds / len(sharers)))
    return plan


def _pretrained(budget: Budget) -> list[str]:
    return [name for name, worker in budget.workers.items() if worker.pretrained]


def _alone(budget: Budget, name: str) -> Plan:
    return Plan({name: WorkerPlan(budget.workers[name].levels[0])})


def _image_cost(budget: Budget, plan: Plan) -> float:
    return sum(budget.image(plan, name) for name in plan.workers)


def _with(plan: Plan, name: str, **changes: Any) -> Plan:
    return replace(plan, workers=plan.workers | {name: replace(plan.workers[name], **changes)})


def _if_it_fits(budget: Budget, larger: Plan, plan: Plan) -> Plan:
    return larger if budget.spare(larger) >= 0 else plan
