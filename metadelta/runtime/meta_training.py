"""Training all the workers: the slots side by side, and the workers of a slot in turn."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

from ..budget.timer import Timer
from ..config import Plan
from ..data.batches import draw_batches
from .data_manager import DataManager
from .outcome import Outcome
from .worker_trainer import Shared, WorkerTrainer


def train_workers(
    plan: Plan,
    outcomes: Mapping[str, Outcome],
    shared: Shared,
    data: DataManager,
    timer: Timer,
    replan: Callable[[Plan], Plan],
) -> Plan:
    """Fill in the outcomes, and return the plan that was followed.

    `replan` is asked once every worker has embedded real images, and so shown its true speed.
    """
    pool, config = shared.supervisor.pool, shared.supervisor.config
    trainers = [
        WorkerTrainer(name, own, outcomes[name], shared)
        for name, own in plan.workers.items()
        if name in pool.names
    ]
    _side_by_side([trainer.prepare for trainer in trainers])
    plan, streams, by_slot = replan(plan), {}, defaultdict(list)
    for trainer in trainers:
        name, trainer.plan = trainer.name, plan.workers[trainer.name]
        by_slot[pool.slots[name]].append(trainer)
        if trainer.plan.batches:
            settings, seed = shared.supervisor.workers[name].training, [config.seed_of(name)]
            seed += [trainer.done] if trainer.done else []
            streams[name] = draw_batches(shared.classes, settings.classes, settings.images, seed)
    data.feed(streams)

    def seconds_left() -> float:
        # A machine that has slowed down needs more time for meta-testing too.
        return timer.left() - plan.closing_seconds * pool.slowdown()

    _side_by_side([partial(_in_turn, own, data, seconds_left) for own in by_slot.values()])
    return plan


def _in_turn(
    trainers: list[WorkerTrainer], data: DataManager, seconds_left: Callable[[], float]
) -> None:
    """Train one after another. Each worker gets its planned share of the time that is left."""
    waiting = sorted(trainers, key=lambda trainer: trainer.plan.batches > 0)
    while waiting:
        trainer, *waiting = waiting
        own, later = trainer.plan.seconds or 1, sum(each.plan.seconds or 1 for each in waiting)
        for_later = max(0, seconds_left()) * later / (own + later)
        # The last round is followed by a validation and, for a tail, by its whitening.
        kept_back = for_later + trainer.plan.finishing_seconds
        trainer.train(data.buffer(trainer.name), partial(_less, seconds_left, kept_back))


def _less(seconds_left: Callable[[], float], kept_back: float) -> float:
    return seconds_left() - kept_back


def _side_by_side(jobs: Sequence[Callable[[], None]]) -> None:
    """An error does not wait for the other jobs: closing the worker pool ends them at once."""
    threads = ThreadPoolExecutor(max(1, len(jobs)), thread_name_prefix="trainer")
    running = [threads.submit(job) for job in jobs]
    threads.shutdown(wait=False)
    for job in as_completed(running):
        job.result()
