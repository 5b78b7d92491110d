"""A fitted model. It is never changed: adding to it makes another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..config import Lifelong
from ..data.io.chunks import read_all
from ..data.io.images import Picture
from ..features import Features
from ..learner import Learner
from .examples import Examples, Progress, embed, embed_examples, keys_of
from .head import Head

SAME_IMAGE = 0.02  # Rounding alone puts two embeddings of one image less far apart than this.

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Answers:
    probabilities: np.ndarray  # (images, classes)
    familiarity: np.ndarray  # Higher is more like the examples.
    unknown: np.ndarray  # Whether an image looks like none of the classes.


@dataclass(frozen=True)
class Neighbour:
    image: str  # The example's path, or "image N" if it was no file.
    label: Any
    distance: float


@dataclass(frozen=True)
class Model:
    learner: Learner
    image_size: int
    classes: np.ndarray  # The user's labels, sorted.
    examples: Examples
    head: Head
    lifelong: Lifelong | None
    devices: tuple[str, ...] = ()  # As the config named them.
    columns: tuple[str, ...] = ()  # The names of a data frame's columns, if it was fitted on one.

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.learner.input_shape(self.image_size)

    def answer(self, pixels: Tensor) -> Answers:
        """For a tensor of shape (images, *input_shape)."""
        if not len(pixels):
            return Answers(np.empty((0, len(self.classes))), np.empty(0), np.empty(0, bool))
        return self.answer_embedded(embed(self.learner, pixels))

    def answer_embedded(self, features: Features) -> Answers:
        scores = self.scores(features)
        familiarity = self.head.familiarity(features, scores).numpy()
        unknown = familiarity < self.head.calibration.unknown_below
        return Answers(self.head.probabilities(scores).numpy(), familiarity, unknown)

    def scores(self, features: Features) -> Tensor:
        """Of shape (images, classes)."""
        return torch.cat([self.head.scores(part) for part in _chunks(features)])

    def embed_all(self, pictures: Sequence[Picture], progress: Progress) -> Features:
        """The features, in the number type of the examples'."""
        if not pictures:
            return self.examples.features[:0]
        chunks, count = read_all(pictures, self.input_shape), len(pictures)
        return embed_examples(
            self.learner, chunks, torch.zeros(count), [""] * count, progress
        ).features

    def was_fitted_on(self, pixels: Tensor) -> np.ndarray:
        """Whether each image is, pixel for pixel, one of the labelled examples."""
        return np.array([key in self._keys for key in keys_of(pixels)], bool)

    def answer_all(self, pictures: Sequence[Picture], progress: Progress) -> Iterator[Answers]:
        """A chunk at a time, and always at least one."""
        for pixels in read_all(pictures, self.input_shape) if pictures else [torch.empty(0)]:
            yield self.answer(pixels)
            progress(len(pixels))

    @cached_property
    def labelled(self) -> Examples:
        return self.examples.labelled

    def directions(self, features: Features) -> Tensor:
        """Unit vectors about the labelled examples' centre."""
        return features.directions(self._centre)

    def points(self, features: Features) -> Tensor:
        """Rows that lie close together for images that are alike. Vectors keep their length."""
        return features.flat().float() if len(self.input_shape) == 1 else self.directions(features)

    def neighbours(self, features: Features, count: int) -> tuple[Tensor, Tensor]:
        """The distances to each image's nearest labelled examples, and those examples' rows."""
        count = min(count, len(self.labelled))
        found = [
            torch.cdist(self.points(part), self._points).topk(count, largest=False)
            for part in _chunks(features)
        ]
        return torch.cat([f.values for f in found]), torch.cat([f.indices for f in found])

    def nearest(self, features: Features, count: int) -> list[list[Neighbour]]:
        """Each image's nearest labelled examples, the nearest first."""
        names, labels = self.labelled.names, self.classes[self.labelled.labels.numpy()].tolist()
        distances, rows = (part.tolist() for part in self.neighbours(features, count))
        return [
            [Neighbour(names[row], labels[row], far) for row, far in zip(*pair, strict=True)]
            for pair in zip(rows, distances, strict=True)
        ]

    @cached_property
    def _keys(self) -> set[str]:
        return set(self.labelled.keys)

    @cached_property
    def _centre(self) -> Tensor:
        return self.labelled.features.centre()

    @cached_property
    def _points(self) -> Tensor:
        return self.points(self.labelled.features)


def _chunks(features: Features) -> Iterator[Features]:
    for start in range(0, max(len(features), 1), _ROWS_AT_ONCE):
        yield features[start : start + _ROWS_AT_ONCE]
