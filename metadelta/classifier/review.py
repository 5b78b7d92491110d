"""What the training examples say about themselves, each judged by all the others."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..decoders.prototypes import membership
from ..decoders.solver import RidgeSolver
from .duplicates import find_originals
from .model import Model

_SURE_OF_ANOTHER = 0.7
_OUTLIER_DEVIATIONS = 2.5  # Below the median familiarity, by the median absolute deviation.
_FEWEST_FOR_OUTLIERS = 10
_DOUBT_OF_FLAGGED = 0.9  # The least for an outlier, and for copies with different labels.

_MOST_RELABELLED = 2000  # Larger models are ranked by their held-out scores, in linear time.
_ROUNDS, _PENALTY, _SHARPNESS = 10, 0.1, 1.5
_LOG_ODDS_OF_GIVEN_LABEL = math.log(20)  # Against any one other class.
_FULL_CLASS = 8  # A larger class counts as only so many examples, or it would outscore the rest.


@dataclass(frozen=True)
class ClassReview:
    label: Any
    images: int
    accuracy: float | None  # Of its images when held out. None if none of them could be.


@dataclass(frozen=True)
class Suspect:
    image: str
    label: Any
    looks_like: Any
    confidence: float


@dataclass(frozen=True)
class ExampleReview:
    image: str
    label: Any
    doubt: float | None  # From 0 to 1: a rank, and no probability. None if it cannot be judged.
    looks_like: Any  # The class that the other examples put it in, or None.
    is_outlier: bool  # Whether it is far from every class.
    copy_of: str | None


@dataclass(frozen=True)
class Review:
    classes: list[ClassReview]
    mislabelled: list[Suspect]  # The most suspect first.
    duplicates: list[tuple[str, str]]
    examples: list[ExampleReview]  # Every labelled one, the most doubtful first.


def review(model: Model) -> Review:
    names, originals = model.labelled.names, find_originals(model)
    duplicates = [(names[original], names[copy]) for copy, original in originals.items()]
    return Review(review_classes(model), _suspects(model), duplicates, _ranked(model, originals))


def review_classes(model: Model) -> list[ClassReview]:
    labels, held_out = model.labelled.labels, model.head.held_out
    right = held_out.judged & (held_out.scores.argmax(1) == labels)
    counts, tries, hits = (
        labels.bincount(weights).tolist()
        for weights in (None, held_out.judged.double(), right.double())
    )
    return [
        ClassReview(label, counts[c], hits[c] / tries[c] if tries[c] else None)
        for c, label in enumerate(model.classes.tolist())
    ]


def _suspects(model: Model) -> list[Suspect]:
    labels, names, classes = model.labelled.labels, model.labelled.names, model.classes.tolist()
    confidence, predicted = model.head.probabilities(model.head.held_out.scores).max(1)
    suspect = model.head.held_out.judged & (predicted != labels) & (confidence > _SURE_OF_ANOTHER)
    suspect &= labels.bincount()[labels] > 2  # Of two that disagree, either may be the wrong one.
    suspects = [
        Suspect(names[row], classes[labels[row]], classes[predicted[row]], float(confidence[row]))
        for row in torch.where(suspect)[0].tolist()
    ]
    return sorted(suspects, key=lambda each: -each.confidence)


def _ranked(model: Model, originals: dict[int, int]) -> list[ExampleReview]:
    labels, names, classes = model.labelled.labels, model.labelled.names, model.classes.tolist()
    probabilities = _probabilities(model)
    doubts = 1 - probabilities.gather(1, labels[:, None])[:, 0]
    guesses = probabilities.argmax(1).where(~doubts.isnan(), -1).tolist()
    outliers = _outliers(model.head.held_out.familiarity)
    flagged, numbers = outliers.clone(), labels.tolist()
    for copy, original in originals.items():
        if numbers[copy] != numbers[original]:
            flagged[[copy, original]] = True
    doubts[flagged] = doubts[flagged].nan_to_num().clamp(min=_DOUBT_OF_FLAGGED)
    rows = zip(names, numbers, doubts.tolist(), guesses, outliers.tolist(), strict=True)
    examples = [
        ExampleReview(
            name,
            classes[number],
            None if math.isnan(doubt) else doubt,
            None if guess < 0 else classes[guess],
            is_outlier,
            names[originals[row]] if row in originals else None,
        )
        for row, (name, number, doubt, guess, is_outlier) in enumerate(rows)
    ]
    return sorted(examples, key=lambda each: 1 if each.doubt is None else -each.doubt)


def _probabilities(model: Model) -> Tensor:
    """Each example's class by the other examples, as (examples, classes), or else NaN."""
    examples = model.labelled
    if model.takes_vectors or examples.trained_on.any() or len(examples) > _MOST_RELABELLED:
        return model.head.probabilities(model.head.held_out.scores)
    vectors = examples.features.directions(examples.features.centre(), even_channels=True)
    scores = _scores_despite_wrong_labels(vectors, examples.labels)
    has_classmates = examples.labels.bincount()[examples.labels] > 1
    return (_SHARPNESS * scores.double()).softmax(1).where(has_classmates[:, None], torch.nan)


def _scores_despite_wrong_labels(vectors: Tensor, labels: Tensor) -> Tensor:
    """Leave-one-out ridge scores, from labels that are softened wherever they look wrong.

    One wrong label among a class's few would otherwise cast doubt on all the rest.
    """
    given, weights = membership(labels), (_FULL_CLASS / labels.bincount()).clamp(max=1)[labels]
    solver = RidgeSolver(F.pad(vectors, (0, 1), value=1), _PENALTY, weights)

    def scores_from(soft: Tensor) -> Tensor:
        totals = weights @ soft
        sizes = (totals - weights[:, None] * soft + 2).clamp(max=_FULL_CLASS)
        scores = solver.loo_predictions(soft - totals / weights.sum()) / sizes.sqrt()
        return scores / (scores.std() + 1e-12)

    scores = scores_from(given)
    for _ in range(_ROUNDS):
        soft = (_SHARPNESS * scores + _LOG_ODDS_OF_GIVEN_LABEL * given).softmax(1)
        scores = (scores + scores_from(soft)) / 2
    return scores


def _outliers(familiarity: Tensor) -> Tensor:
    if (~familiarity.isnan()).sum() < _FEWEST_FOR_OUTLIERS:
        return torch.zeros(len(familiarity), dtype=torch.bool)
    median = familiarity.nanmedian()
    deviation = 1.4826 * (familiarity - median).abs().nanmedian()  # As of a normal distribution.
    return familiarity < median - _OUTLIER_DEVIATIONS * deviation
