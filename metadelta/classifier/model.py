"""A fitted model. It is never changed: adding to it makes another."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from ..config import Lifelong
from ..features import Features
from ..learner import Learner
from .examples import Examples, embed
from .head import Head


@dataclass(frozen=True)
class Answers:
    probabilities: np.ndarray  # (images, classes)
    familiarity: np.ndarray  # Higher is more like the examples.
    unknown: np.ndarray  # Whether an image looks like none of the classes.

    @classmethod
    def joined(cls, parts: Sequence["Answers"], classes: int) -> "Answers":
        nothing = cls(np.empty((0, classes)), np.empty(0), np.empty(0, bool))
        return cls(*map(np.concatenate, zip(*map(astuple, [nothing, *parts]), strict=True)))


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
            return Answers.joined([], len(self.classes))
        scores = self.head.scores(embed(self.learner, pixels))
        familiarity = scores.amax(1).numpy()
        probabilities = (self.head.sharpness * scores).double().softmax(1).numpy()
        return Answers(probabilities, familiarity, familiarity < self.head.unknown_below)

    @cached_property
    def labelled(self) -> Examples:
        return self.examples.labelled

    def likeness(self, features: Features) -> Tensor:
        """The cosine of each image to each labelled example."""
        return self.head.directions(features) @ self._directions.T

    @cached_property
    def _directions(self) -> Tensor:
        return self.head.directions(self.labelled.features)
