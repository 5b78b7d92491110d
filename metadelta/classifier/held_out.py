"""Each labelled example's scores from a classifier that was fitted without it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..budget.timer import Timer
from ..decoders import InductiveDecoder
from ..decoders.inductive import Unlabelled
from ..features import Features
from .examples import UNLABELLED, Examples, evenly_spaced
from .profiles import fit_profiles

# From masks of the examples to hold out and to use, to the used ones' features by encoders that
# learnt nothing from the former. None means that there is no time for it.
Reembed = Callable[[Tensor, Tensor], Features | None]

_MIN_FOLDS, _MAX_FOLDS = 5, 200
_REFIT_OPERATIONS = 1.2e10  # All the refits together get about a second's arithmetic.
_MAX_REFITTED = 1000  # With more examples, a closed form is accurate, and is used if there is one.
_MAX_UNLABELLED = 2000  # A refit takes only so many of them.


@dataclass(frozen=True)
class HeldOut:
    """A row for each labelled example, with NaN where nothing can be said."""

    scores: Tensor  # (examples, classes)
    familiarity: Tensor  # (examples,)

    @property
    def judged(self) -> Tensor:
        return ~self.scores[:, 0].isnan()


def fitted(decoder: InductiveDecoder, features: Features, labels: Tensor) -> InductiveDecoder:
    """Fit a decoder to examples, of which some may be `UNLABELLED`."""
    known = labels != UNLABELLED
    if known.all():
        return decoder.fit(features, labels)
    from .graph import group_labels  # SciPy is slow to import, and `predict` has no use for it.

    return decoder.fit(features[known], labels[known], Unlabelled(features[~known], group_labels))


def score_held_out(
    decoder: InductiveDecoder,
    examples: Examples,
    timer: Timer,
    by_profiles: bool,
    reembed: Reembed | None = None,
    folds: int | None = None,
) -> HeldOut:
    """Fit everything again: without each image in turn where that is quick, or else in folds.

    An example is not judged if it is its class's only one, if an encoder has trained on it, or if
    the time has run out. Familiarity is `by_profiles`, or else the highest score.
    """
    labels, known = examples.labels, examples.labels != UNLABELLED
    counts = labels[known].bincount()
    judged = known & (counts[labels] > 1) & ~examples.trained_on
    if decoder.refits_for_each_query:
        judged = evenly_spaced(judged, _MAX_REFITTED)
    scores = torch.full((len(labels), len(counts)), torch.nan)
    familiarity = torch.full([len(labels)], torch.nan)
    closed_form = None
    if len(labels) > _MAX_REFITTED and known.all() and not folds and judged.any():
        closed_form = decoder.loo_scores(examples.features, labels)
    if closed_form is not None:
        scores = closed_form.float().where(judged[:, None], torch.nan)
        if not by_profiles:
            return HeldOut(scores, scores.amax(1))

    used = known | evenly_spaced(~known, _MAX_UNLABELLED)
    unchanged, seconds = examples[used].features, 0.0
    for held in _folds(judged, labels, folds or _affordable_folds(unchanged)):
        start = time.monotonic()
        if timer.left() <= seconds:
            break
        if (features := reembed(held, used) if reembed else unchanged) is None:
            break
        queries = features[held[used]]
        if closed_form is None:
            refitted = fitted(decoder, features[~held[used]], labels[used & ~held])
            scores[held] = refitted.scores(queries).float()
        if by_profiles:
            shown = known & ~held
            profiles = fit_profiles(features[shown[used]], labels[shown])
            familiarity[held] = profiles.familiarity(queries)
        seconds = time.monotonic() - start
    return HeldOut(scores[known], (familiarity if by_profiles else scores.amax(1))[known])


def folds_for(examples: Examples) -> int | None:
    """The number that `score_held_out` takes, unless it would use the closed form."""
    return _affordable_folds(examples.features) if len(examples) <= _MAX_REFITTED else None


def _folds(judged: Tensor, labels: Tensor, most: int) -> Iterator[Tensor]:
    """Masks, in a random order, so that those for which there is time are a fair sample."""
    rows = torch.where(judged)[0]
    rows = rows[labels[rows].argsort(stable=True)]  # So a fold takes few images from any one class.
    count = min(len(rows), most)
    for fold in torch.randperm(count, generator=torch.Generator().manual_seed(0)).tolist():
        yield torch.zeros_like(judged).index_fill_(0, rows[fold::count], True)


def _affordable_folds(features: Features) -> int:
    operations = len(features) ** 2 * (sum(features.widths) + 8 * len(features))
    return min(max(int(_REFIT_OPERATIONS / operations), _MIN_FOLDS), _MAX_FOLDS)
