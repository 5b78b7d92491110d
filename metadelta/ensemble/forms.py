"""Which of meta-training's changes to keep, judged by what they do to the whole ensemble."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from .significance import is_clear_gain

# A tail's weight is multiplied by one of these. A gain on a few other domains says too little of
# the test's to outweigh the frozen features.
_EMPHASES_WITHIN, _EMPHASES_ACROSS = (1.0, 0.25, 2.0, 4.0), (1.0, 0.5)


@dataclass(frozen=True)
class Form:
    """What an ensemble uses of meta-training."""

    whitened: bool = False
    # The workers whose tails are used, each with a factor on its tail's weight.
    emphases: frozenset[tuple[str, float]] = frozenset()

    @property
    def tuned(self) -> dict[str, float]:
        return dict(sorted(self.emphases))

    def with_emphasis(self, name: str, emphasis: float) -> "Form":
        """An emphasis of 0 leaves the worker's tail out."""
        emphases = self.tuned | {name: emphasis}
        return replace(self, emphases=frozenset(pair for pair in emphases.items() if pair[1]))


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
    tuned = replace(fullest, whitened=form.whitened)
    for name in fullest.tuned:
        options = [tuned.with_emphasis(name, emphasis) for emphasis in emphases]
        best = max(options, key=lambda option: judge(option).mean())
        without = tuned.with_emphasis(name, 0)
        gains.added[name] = float((judge(best) - judge(without)).mean())
        tuned = unless_worse(best, without)
    gains.steps["tuned"] = float(judge(tuned).mean())
    return unless_worse(tuned, form), gains
