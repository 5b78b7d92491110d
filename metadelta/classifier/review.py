"""What the training examples say about themselves, each judged by all the others."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from ..system.devices import seeded
from .model import Model

_SURE_OF_ANOTHER = 0.7
_NEARLY_THE_SAME = 0.95
_ROWS_AT_ONCE, _SKETCH_WIDTH = 1024, 256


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
    """Pair each image with the closest earlier one, if that is as good as a copy.

    The search is on short random projections, which keep near copies near.
    """
    features, names, directions = (
        model.labelled.features,
        model.labelled.names,
        model.head.directions,
    )
    with seeded(0):
        projection = torch.randn(sum(features.widths), _SKETCH_WIDTH)
    sketches, pairs = torch.empty(len(names), _SKETCH_WIDTH), []
    for start in range(0, len(names), _ROWS_AT_ONCE):
        end = start + _ROWS_AT_ONCE
        own = directions(features[start:end])
        sketches[start:end] = F.normalize(own @ projection)
        earlier = (sketches[start:end] @ sketches[:end].T).tril_(start - 1).argmax(1)
        closeness = (own * directions(features[earlier])).sum(1)
        for row in torch.where(closeness > _NEARLY_THE_SAME)[0].tolist():
            if earlier[row] < start + row:
                pairs.append((names[earlier[row]], names[start + row]))
    return pairs
