"""What the training examples say about themselves, each judged by all the others."""

from dataclasses import dataclass
from typing import Any

import torch

from .model import Model

_SURE_OF_ANOTHER = 0.7
_NEARLY_THE_SAME = 0.95
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class ClassReview:
    label: Any
    images: int
    accuracy: float | None  # Leave-one-out. A class of one image has none.


@dataclass(frozen=True)
class Suspect:
    image: str
    label: Any
    looks_like: Any
    confidence: float


@dataclass(frozen=True)
class Review:
    classes: list[ClassReview]
    mislabelled: list[Suspect]  # The most suspect first.
    duplicates: list[tuple[str, str]]


def review(model: Model) -> Review:
    examples, classes = model.labelled, model.classes.tolist()
    labels, names = examples.labels, examples.names
    confidence, predicted = (model.head.sharpness * model.head.left_out).softmax(1).max(1)
    counts = torch.bincount(labels)
    hits = torch.bincount(labels, weights=(predicted == labels).double())
    suspect = (predicted != labels) & (confidence > _SURE_OF_ANOTHER) & (counts[labels] > 2)
    rows = sorted(torch.where(suspect)[0].tolist(), key=lambda row: -confidence[row])
    return Review(
        [
            ClassReview(label, count, hit / count if count > 1 else None)
            for label, count, hit in zip(classes, counts.tolist(), hits.tolist(), strict=True)
        ],
        [
            Suspect(names[r], classes[labels[r]], classes[predicted[r]], float(confidence[r]))
            for r in rows
        ],
        _duplicates(model),
    )


def _duplicates(model: Model) -> list[tuple[str, str]]:
    """Pair each image with the closest earlier one, if that is as good as a copy."""
    examples, pairs = model.labelled, []
    for start in range(0, len(examples), _ROWS_AT_ONCE):
        likeness = model.likeness(examples.features[start : start + _ROWS_AT_ONCE])
        closeness, earlier = likeness.tril(start - 1).max(1)
        for row in torch.where(closeness > _NEARLY_THE_SAME)[0].tolist():
            pairs.append((examples.names[earlier[row]], examples.names[start + row]))
    return pairs
