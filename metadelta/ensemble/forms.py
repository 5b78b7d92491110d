"""Which of meta-training's changes to keep, judged by what they do to the whole ensemble."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from .significance import is_clear_gain

# Scores the ensemble on each validation task, given whether it is whitened and who is tuned.
Judge = Callable[[bool, Collection[str]], np.ndarray]


@dataclass(frozen=True)
class Forms:
    whitened: bool
    tuned: frozenset[str]  # The workers whose tuned tails are used.
    scores: dict[str, float] = field(default_factory=dict)  # After each step.
    added: dict[str, float] = field(default_factory=dict)  # By each tail, beside the others.


def choose_forms(
    judge: Judge, can_whiten: bool, tails: Collection[str], datasets: np.ndarray
) -> Forms:
    """Keep the whitening, and each tail, unless the ensemble is clearly better without it.

    Both leave the pretrained features in place and seldom harm, while a few held-out classes
    are too little evidence to demand a clear gain from.
    """
    best = judge(False, ())
    scores, added, whitened = {"frozen": float(best.mean())}, {}, False
    if can_whiten:
        new = judge(True, ())
        scores["whitened"] = float(new.mean())
        if whitened := not is_clear_gain(best, new, datasets):
            best = new
    tuned = frozenset(tails)
    if tuned:
        untuned, best = best, judge(whitened, tuned)
        for name in tails:
            without = judge(whitened, tuned - {name})
            added[name] = float((best - without).mean())
            if is_clear_gain(without, best, datasets):
                tuned, best = tuned - {name}, without
        scores["tuned"] = float(best.mean())
        if is_clear_gain(untuned, best, datasets):
            tuned = frozenset()
    return Forms(whitened, tuned, scores, added)
