"""Which of meta-training's changes to keep, judged by what they do to the whole ensemble."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from .significance import is_clear_gain

# A tail's weight is multiplied by one of these. A gain on a few other domains says too little of
# the test's to outweigh the frozen features.
_EMPHASES_WITHIN, _EMPHASES_ACROSS = (0.5, 1.0, 2.0, 4.0), (0.5, 1.0)


@dataclass(frozen=True)
class Form:
    """What an ensemble uses of meta-training."""

    whitened: bool = False
    tuned: frozenset[str] = frozenset()  # The workers whose tails are used.
    emphasis: float = 1.0  # A factor on the tails' weights.


@dataclass(frozen=True)
class Gains:
    steps: dict[str, float]  # The ensemble's score frozen, then whitened, then tuned.
    added: dict[str, float]  # What it loses without each tail.


def choose_form(
    judge: Callable[[Form], np.ndarray], fullest: Form, datasets: np.ndarray, one_domain: bool
) -> tuple[Form, Gains]:
    """Keep the whitening, and each tail, unless the ensemble is clearly better without it.

    Both leave the pretrained features in place and seldom harm, while a few held-out classes are
    too little evidence to demand a clear gain from. `judge` scores a form on each task.
    """
    judge = cache(judge)

    def unless_worse(new: Form, old: Form) -> Form:
        return old if is_clear_gain(judge(old), judge(new), datasets) else new

    form = Form()
    gains = Gains({"frozen": float(judge(form).mean())}, {})
    if fullest.whitened:
        gains.steps["whitened"] = float(judge(Form(True)).mean())
        form = unless_worse(Form(True), form)
    if not fullest.tuned:
        return form, gains
    emphases = _EMPHASES_WITHIN if one_domain else _EMPHASES_ACROSS
    options = [Form(form.whitened, fullest.tuned, emphasis) for emphasis in emphases]
    tuned = max(options, key=lambda option: judge(option).mean())
    for name in sorted(fullest.tuned):
        without = replace(tuned, tuned=tuned.tuned - {name})
        gains.added[name] = float((judge(tuned) - judge(without)).mean())
        tuned = unless_worse(tuned, without)
    gains.steps["tuned"] = float(judge(tuned).mean())
    return unless_worse(tuned, form), gains
