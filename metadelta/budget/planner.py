"""Making a plan that fits a budget, and making it again once real work has shown the costs."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

from ..config import Plan
from ..errors import MetaDeltaError
from .allowances import MARGIN, SAVING_SECONDS
from .estimate import Budget
from .rules import RULES, alone, batches_within, image_cost, pretrained, with_worker

_TRAINING_SHARE = 0.95  # The rest of training's time lets a slightly slower repeat finish.
_PLAN_CHECK_SHARE = 0.01  # Timing again may take this share of the time,
_REFUSAL_CHECK_SHARE = 0.1  # or this share where the run would otherwise be refused.


class NoWorkerLeft(MetaDeltaError):
    def __init__(self) -> None:
        super().__init__("Every encoder failed; the messages above say why.")


def make_plan(budget: Budget, may_refuse: Callable[[], bool] = lambda: True) -> Plan:
    """Start from the cheapest encoder alone, and apply every rule.

    If even that does not fit, and `may_refuse`, the error says how much more time is needed.
    One noisy timing must neither end a run nor lower its plan, so both are checked first.
    """
    if _shortfall(budget) > 0:
        budget.costs.time_again(budget.seconds_left() * _REFUSAL_CHECK_SHARE)
    if (shortfall := _shortfall(budget)) > 0 and may_refuse():
        load, more = budget.workload, math.ceil(shortfall * 1.3 + 5)
        work = (
            f"to answer {load.tasks} tasks" if load.tasks else f"for {load.distinct_images} images"
        )
        raise MetaDeltaError(
            f"The time budget is too small {work}. Add {more} s or more: even the cheapest "
            "encoder alone needs that here."
        )
    plan = _by_the_rules(budget)
    best = {name: budget.workers[name].levels[-1] for name in pretrained(budget)}
    is_short = any(
        name not in plan.workers or plan.workers[name].views != best[name] for name in best
    )
    if is_short and budget.costs.time_again(budget.seconds_left() * _PLAN_CHECK_SHARE):
        plan = _by_the_rules(budget)
    return _with_times(budget, plan)


def plan_again(budget: Budget, plan: Plan, able: Collection[str]) -> Plan:
    """With validation and whitening done, give the time that is really left to training.

    Only the `able` workers can still train. A schedule shrinks if it runs late, so it needs no
    margin of its own.
    """
    budget = replace(budget, views_are_settled=True)
    for name in set(plan.workers) - set(able):
        plan = with_worker(plan, name, batches=0)
    names = [name for name, own in plan.workers.items() if own.batches]
    if not math.isfinite(budget.closing(plan)):  # A worker was lost while it was being timed.
        return plan
    for slot in {budget.slots.get(name) for name in names}:
        needed = {n: budget.training(plan, n) for n in names if budget.slots.get(n) == slot}
        needed = {name: seconds for name, seconds in needed.items() if seconds < math.inf}
        seconds = budget.seconds_left() - SAVING_SECONDS - MARGIN * budget.closing(plan)
        for name, planned in needed.items():
            share = _TRAINING_SHARE * seconds * planned / sum(needed.values())
            plan = with_worker(
                plan, name, batches=max(1, batches_within(budget, plan, name, share))
            )
    return _with_times(budget, plan)


def _cheapest(budget: Budget) -> Plan:
    names = pretrained(budget) or list(budget.workers)
    return min((alone(budget, name) for name in names), key=lambda p: image_cost(budget, p))


def _shortfall(budget: Budget) -> float:
    """It has no margin, since it is better to try than to refuse what may well fit."""
    if not math.isfinite(needed := budget.closing(_cheapest(budget))):
        raise NoWorkerLeft
    return needed + SAVING_SECONDS - budget.seconds_left()


def _by_the_rules(budget: Budget) -> Plan:
    plan = _cheapest(budget)
    for rule in RULES:
        plan = rule(budget, plan)
    return replace(plan, workers={n: plan.workers[n] for n in budget.workers if n in plan.workers})


def _with_times(budget: Budget, plan: Plan) -> Plan:
    for name, own in plan.workers.items():
        if own.batches and math.isfinite(seconds := budget.training(plan, name)):
            finishing = round(budget.finishing(plan, name), 1)
            plan = with_worker(plan, name, seconds=round(seconds, 1), finishing_seconds=finishing)
    closing = budget.closing(plan) * (1 + MARGIN) / 2 + SAVING_SECONDS
    return replace(plan, closing_seconds=round(closing, 1)) if math.isfinite(closing) else plan
