"""A fitted model. It is never changed: adding to it makes another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..config import Lifelong
from ..data.io.chunks import read_all
from ..data.io.images import Picture
from ..features import Features
from ..learner import Learner
from .examples import Examples, Progress, embed, keys_of
from .head import Head


@dataclass(frozen=True)
class Answers:
    probabilities: np.ndarray  # (images, classes)
    familiarity: np.ndarray  # Higher is more like the examples.
    unknown: np.ndarray  # Whether an image looks like none of the classes.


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
        scores = self.head.scores(embed(self.learner, pixels))
        familiarity = scores.amax(1).numpy()
        unknown = familiarity < self.head.calibration.unknown_below
        return Answers(self.head.probabilities(scores).numpy(), familiarity, unknown)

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

    def likeness(self, features: Features) -> Tensor:
        """The cosine of each image to each labelled example."""
        return self.directions(features) @ self._directions.T

    @cached_property
    def _keys(self) -> set[str]:
        return set(self.labelled.keys)

    @cached_property
    def _centre(self) -> Tensor:
        return self.labelled.features.centre()

    @cached_property
    def _directions(self) -> Tensor:
        return self.directions(self.labelled.features)
