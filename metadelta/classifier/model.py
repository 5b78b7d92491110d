"""A fitted model. It is never changed: adding to it makes another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..config import Lifelong
from ..data.io.chunks import read_chunks
from ..data.io.images import Picture
from ..features import Features
from ..learner import Learner
from .examples import (
    UNLABELLED,
    Examples,
    Progress,
    embed,
    embed_examples,
    in_chunks,
    read_for,
)
from .head import Head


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
    calibration_set: Examples | None = None  # From `calibrate`. The unlabelled are other things.

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.learner.input_shape(self.image_size)

    @property
    def takes_vectors(self) -> bool:
        return len(self.input_shape) == 1

    def answer(self, pixels: Tensor) -> Answers:
        """For a tensor of shape (images, *input_shape)."""
        if not len(pixels):
            return Answers(np.empty((0, len(self.classes))), np.empty(0), np.empty(0, bool))
        return self._answers(*self.head.judge_images(self.learner, pixels))

    def answer_embedded(self, features: Features) -> Answers:
        return self._answers(*self.head.judge(features))

    def _answers(self, scores: Tensor, familiarity: Tensor) -> Answers:
        unknown = familiarity < self.head.calibration.unknown_below
        probabilities = self.head.probabilities(scores)
        return Answers(probabilities.numpy(), familiarity.numpy(), unknown.numpy())

    def read(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        """Pixels, of shape (images, *input_shape), a chunk at a time."""
        return read_for(self.learner, pictures, self.input_shape)

    def embed_all(self, pictures: Sequence[Picture], progress: Progress) -> Features:
        """The features, in the number type of the examples'."""
        if not pictures:
            return self.examples.features[:0]
        labels, names = torch.full([len(pictures)], UNLABELLED), [""] * len(pictures)
        return embed_examples(self.learner, self.read(pictures), labels, names, progress).features

    def embed_readable(
        self, files: Sequence[Path], progress: Progress, on_error: Callable[[str], None]
    ) -> tuple[list[Path], Features]:
        """The files that can be read, and their features. The others are reported."""
        is_readable, parts = [], [self.examples.features[:0]]
        for chunk in read_chunks(files, self.input_shape):
            is_readable += [row not in chunk.problems for row in range(len(chunk.pictures))]
            for problem in chunk.problems.values():
                on_error(problem)
            if len(chunk.pixels):
                parts.append(embed(self.learner, chunk.pixels).to(parts[0].blocks[0].dtype))
            progress(len(chunk.pictures))
        return list(compress(files, is_readable)), Features.stack(parts)

    def answer_all(self, pictures: Sequence[Picture], progress: Progress) -> Iterator[Answers]:
        """A chunk at a time, and always at least one."""
        for pixels in self.read(pictures) if pictures else [torch.empty(0)]:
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
        return features.flat().float() if self.takes_vectors else self.directions(features)

    def neighbours(self, features: Features, count: int) -> tuple[Tensor, Tensor]:
        """The distances to each image's nearest labelled examples, and those examples' rows."""
        count = min(count, len(self.labelled))
        found = [
            torch.cdist(self.points(features[rows]), self._points).topk(count, largest=False)
            for rows in in_chunks(len(features))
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
    def _centre(self) -> Tensor:
        return self.labelled.features.centre()

    @cached_property
    def _points(self) -> Tensor:
        return self.points(self.labelled.features)
