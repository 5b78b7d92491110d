"""What the training examples say about themselves, each judged by all the others."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from .model import Model

_SURE_OF_ANOTHER = 0.7
_NEARLY_THE_SAME = 0.95
_ROWS_AT_ONCE, _SKETCH_WIDTH = 1024, 256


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
class Review:
    classes: list[ClassReview]
    mislabelled: list[Suspect]  # The most suspect first.
    duplicates: list[tuple[str, str]]


def review(model: Model) -> Review:
    examples, classes = model.labelled, model.classes.tolist()
    labels, names = examples.labels, examples.names
    judged = ~model.head.held_out[:, 0].isnan()
    confidence, predicted = model.head.probabilities(model.head.held_out).max(1)
    counts = labels.bincount()
    tries, hits = (labels.bincount(m.double()) for m in (judged, judged & (predicted == labels)))
    suspect = judged & (predicted != labels) & (confidence > _SURE_OF_ANOTHER)
    suspect &= counts[labels] > 2  # Of two images that disagree, either may be the wrong one.
    rows = sorted(torch.where(suspect)[0].tolist(), key=lambda row: -confidence[row])
    return Review(
        [
            ClassReview(label, int(counts[c]), float(hits[c] / tries[c]) if tries[c] else None)
            for c, label in enumerate(classes)
        ],
        [
            Suspect(names[r], classes[labels[r]], classes[predicted[r]], float(confidence[r]))
            for r in rows
        ],
        _equal_vectors(model) if len(model.input_shape) == 1 else _duplicates(model),
    )


def _equal_vectors(model: Model) -> list[tuple[str, str]]:
    """Short vectors often point the same way by chance, so only equal ones count as copies."""
    first: dict[str, int] = {}
    names, rows = model.labelled.names, enumerate(model.labelled.keys)
    return [
        (names[first[key]], names[row]) for row, key in rows if first.setdefault(key, row) < row
    ]


def _duplicates(model: Model) -> list[tuple[str, str]]:
    """Pair each image with the closest earlier one, if that is as good as a copy.

    The search is on short random projections, which keep near copies near.
    """
    features, names, directions = model.labelled.features, model.labelled.names, model.directions
    random = torch.Generator().manual_seed(0)
    projection = torch.randn(sum(features.widths), _SKETCH_WIDTH, generator=random)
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
