"""Each labelled example's scores from a classifier that was fitted without it."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from ..budget.timer import Timer
from ..decoders import InductiveDecoder
from ..decoders.inductive import Unlabelled
from ..features import Features
from .examples import UNLABELLED, Examples, evenly_spaced
from .graph import group_labels

# From masks of the examples to hold out and to use, to the used ones' features by encoders that
# learnt nothing from the former. None means that there is no time for it.
Reembed = Callable[[Tensor, Tensor], Features | None]

_MIN_FOLDS, _MAX_FOLDS = 5, 200
_REFIT_OPERATIONS = 1.2e10  # All the refits together get about a second's arithmetic.
_MAX_REFITTED = 1000  # With more examples, a closed form is accurate, and is used if there is one.
_MAX_UNLABELLED = 2000  # A refit takes only so many of them.


def fitted(decoder: InductiveDecoder, features: Features, labels: Tensor) -> InductiveDecoder:
    """Fit a decoder to examples, of which some may be `UNLABELLED`."""
    known = labels != UNLABELLED
    if known.all():
        return decoder.fit(features, labels)
    return decoder.fit(features[known], labels[known], Unlabelled(features[~known], group_labels))


def held_out_scores(
    decoder: InductiveDecoder,
    examples: Examples,
    timer: Timer,
    reembed: Reembed | None = None,
    folds: int | None = None,
) -> Tensor:
    """Of shape (labelled examples, classes), with NaN where nothing can be said.

    Everything is really fitted again: without each image in turn where that is quick, and otherwise
    without each of a few folds. An example is not judged if it is its class's only one, if an
    encoder has trained on it, or if the time has run out.
    """
    labels, known = examples.labels, examples.labels != UNLABELLED
    counts = labels[known].bincount()
    judged = known & (counts[labels] > 1) & ~examples.trained_on
    if decoder.refits_for_each_query:
        judged = evenly_spaced(judged, _MAX_REFITTED)
    if len(labels) > _MAX_REFITTED and known.all() and not folds and judged.any():
        scores = decoder.loo_scores(examples.features, labels)
        if scores is not None:
            return scores.float().where(judged[:, None], torch.nan)

    scores = torch.full((len(labels), len(counts)), torch.nan)
    used = known | evenly_spaced(~known, _MAX_UNLABELLED)
    unchanged = examples[used].features
    # Dealt out class by class, so that a fold takes few images from any one.
    rows = torch.where(judged)[0]
    rows = rows[labels[rows].argsort(stable=True)]
    folds = min(len(rows), folds or _affordable_folds(unchanged))
    # In a random order, so that the folds for which there is time are a fair sample.
    seconds = 0.0
    for fold in torch.randperm(folds, generator=torch.Generator().manual_seed(0)).tolist():
        start = time.monotonic()
        held = torch.zeros_like(judged).index_fill_(0, rows[fold::folds], True)
        if timer.left() <= seconds:
            break
        if (features := reembed(held, used) if reembed else unchanged) is None:
            break
        refitted = fitted(decoder, features[~held[used]], labels[used & ~held])
        scores[held] = refitted.scores(features[held[used]]).float()
        seconds = time.monotonic() - start
    return scores[known]


def _affordable_folds(features: Features) -> int:
    operations = len(features) ** 2 * (sum(features.widths) + 8 * len(features))
    return min(max(int(_REFIT_OPERATIONS / operations), _MIN_FOLDS), _MAX_FOLDS)
