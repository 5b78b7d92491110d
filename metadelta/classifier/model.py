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
from .examples import Examples, Progress, embed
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

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.learner.input_shape(self.image_size)

    def answer(self, pixels: Tensor) -> Answers:
        if not len(pixels):
            return Answers(np.empty((0, len(self.classes))), np.empty(0), np.empty(0, bool))
        scores = self.head.scores(embed(self.learner, pixels))
        familiarity = scores.amax(1).numpy()
        probabilities = (self.head.sharpness * scores).double().softmax(1).numpy()
        return Answers(probabilities, familiarity, familiarity < self.head.unknown_below)

    def answer_all(self, pictures: Sequence[Picture], progress: Progress) -> Iterator[Answers]:
        """A chunk at a time, and always at least one."""
        for pixels in read_all(pictures, self.input_shape) if pictures else [torch.empty(0)]:
            yield self.answer(pixels)
            progress(len(pixels))

    @cached_property
    def labelled(self) -> Examples:
        return self.examples.labelled

    def likeness(self, features: Features) -> Tensor:
        """The cosine of each image to each labelled example."""
        return self.head.directions(features) @ self._directions.T

    @cached_property
    def _directions(self) -> Tensor:
        return self.head.directions(self.labelled.features)
