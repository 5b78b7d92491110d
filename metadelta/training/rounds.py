"""Train, validate, keep the best: the one routine for workers, `pretrain` and adaptation."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Protocol

from ..data.batches import Batch

# A trainer gets this much work at once, so that it seldom waits for a pipe or a device.
_STRETCH_SECONDS, MAX_STRETCH_BATCHES = 0.5, 32
_CLEAR_SHORTFALL = 0.7


class Trainable(Protocol):
    """A trainer in this process, or one in a worker."""

    batches: int  # The length of the learning-rate schedule.
    done: int

    def learn(self, stretch: Sequence[Batch]) -> list[float]:
        """Take a step on each batch, and return their losses."""


@dataclass(frozen=True)
class Rounds:
    """When to validate, and when to stop early.

    `validate` gets the round's mean loss. If the weights are the best so far, it keeps them and
    returns True.
    """

    validate: Callable[[float], bool]
    count: int = 1
    patience: int | None = None  # Training stops after this many rounds in a row with no gain.
    max_batches: float = math.inf  # Either limit ends a round sooner.
    max_seconds: float = math.inf

    def length(self, schedule: int) -> int:
        return math.ceil(min(schedule / self.count, self.max_batches))


def train(
    trainer: Trainable,
    batches: Iterator[Batch],
    seconds_left: Callable[[], float] = lambda: math.inf,
    rounds: Rounds | None = None,
) -> None:
    """Run a trainer's schedule. If time is short the schedule shrinks, so that it still ends."""
    rounds, planned = rounds or Rounds(lambda _: True), trainer.batches
    losses: list[float] = []
    warm: tuple[float, int] | None = None  # The time and the batches after the first stretch.
    round_start, rounds_without_gain, stretch = time.perf_counter(), 0, 1
    while trainer.done < trainer.batches and seconds_left() > 0:
        to_round_end = max(1, rounds.length(trainer.batches) - len(losses))
        count = min(stretch, to_round_end, trainer.batches - trainer.done)
        losses += trainer.learn(list(islice(batches, count)))
        now = time.perf_counter()
        if warm:
            speed = (trainer.done - warm[1]) / (now - warm[0])
            affordable = int(min(planned, trainer.done + speed * max(0, seconds_left())))
            # Early on the speed is noisy, and a small shortfall must not change the schedule.
            is_sure = affordable < _CLEAR_SHORTFALL * planned or trainer.done > planned / 2
            trainer.batches = affordable if is_sure else planned
            stretch = max(1, min(int(speed * _STRETCH_SECONDS), MAX_STRETCH_BATCHES))
        warm = warm or (now, trainer.done)
        if (
            len(losses) >= rounds.length(max(1, trainer.batches))
            or trainer.done >= trainer.batches
            or now - round_start > rounds.max_seconds
        ):
            rounds_without_gain = 0 if rounds.validate(fmean(losses)) else rounds_without_gain + 1
            if rounds_without_gain == rounds.patience:
                return
            losses, round_start = [], time.perf_counter()
