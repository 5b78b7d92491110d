"""Ridge regression on the blocks' cosines: inductive, and transductive by self-training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import Count
from ..config.settings import Weight
from ..features import Features
from ..system.devices import send
from .inductive import InductiveDecoder, Unlabelled
from .prototypes import membership
from .solver import RidgeSolver

_TINY = 1e-12
_FULL_WEIGHT_SHOTS = 5  # A class of fewer images does not lower the weight of the others further.
_CENTRING = 0.8  # The mean of a few images is partly noise, so only this much is subtracted.
_HALF_NOISE_SHOTS = 4  # With so many images, a class's direction is about half noise.


def ridge(
    support: Features,
    labels: Tensor,
    query: Features,
    balanced: bool = False,
    *,
    penalty: Weight = 0.1,
    sharpness: Weight = 10.0,
) -> Tensor:
    """Inductive: regress centred one-hot targets on the support set."""
    decoder = Ridge(sharpness, penalty=penalty, evens_classes=False)
    return decoder.fit(support, labels).probabilities(query)


def self_training(
    support: Features,
    labels: Tensor,
    query: Features,
    balanced: bool = False,
    *,
    penalty: Weight = 0.15,
    rounds: Count = 10,
    sharpness: Weight = 3.0,
) -> Tensor:
    """Transductive: refine the queries' soft labels by regression on the whole task."""
    vectors = Features.stack([support, query]).directions(support.centre(), even_channels=True)
    shown, targets = len(labels), membership(labels, vectors)
    coefficients = RidgeSolver(vectors[:shown], penalty).coefficients(targets - targets.mean(0))
    first, solver = vectors[shown:] @ coefficients, RidgeSolver(vectors, penalty)
    return soft_labels(solver, targets, first, rounds, sharpness, balanced)


def soft_labels(
    solver: RidgeSolver,
    targets: Tensor,
    first_scores: Tensor,
    rounds: int,
    sharpness: float,
    balanced: bool = False,
) -> Tensor:
    """Self-training, for the solver's rows that come after those with `targets`.

    Each is predicted from the labels of all the other rows, so none ever votes for itself.
    """

    def probabilities(scores: Tensor) -> Tensor:
        logits = sharpness * scores
        return _equal_totals(logits) if balanced else logits.softmax(1)

    scores = _standardised(first_scores)
    for _ in range(rounds):
        soft = torch.cat([targets, probabilities(scores)])
        others = solver.loo_predictions(soft - soft.mean(0), start=len(targets))
        scores = (scores + _standardised(others)) / 2
    return probabilities(scores)


@dataclass(frozen=True, eq=False)
class Ridge(InductiveDecoder):
    """Ridge regression on directions about the support set's centre.

    Unlabelled images join the support set, labelled by their clusters or by self-training.

    >>> support = Features.of(torch.eye(3))
    >>> Ridge().fit(support, torch.tensor([0, 1, 1])).scores(support).argmax(1).tolist()
    [0, 1, 1]
    """

    sharpness: float = 12.0
    penalty: float = 0.1
    evens_classes: bool = True  # Whether a class of few images counts as much as one of many.
    rounds: int = 5
    self_training_sharpness: float = 3.0

    takes_unlabelled = True

    def _learn(
        self, support: Features, labels: Tensor, unlabelled: Unlabelled | None
    ) -> dict[str, Tensor]:
        basis, solver, targets = self._problem(support, labels, unlabelled)
        coefficients = solver.coefficients(targets)
        if self.evens_classes:
            coefficients *= _evening(coefficients, labels)
        return basis | {"coefficients": coefficients}

    def scores(self, query: Features) -> Tensor:
        return self._vectors(query, self.state) @ self.state["coefficients"]

    def loo_scores(self, support: Features, labels: Tensor) -> Tensor:
        """The centre still holds each image, which adds 1 / (penalty × images) to its score."""
        _, solver, targets = self._problem(support, labels, None)
        evening = _evening(solver.coefficients(targets), labels) if self.evens_classes else 1
        return solver.loo_predictions(targets) * evening

    def _basis(self, support: Features, images: Features) -> dict[str, Tensor]:
        """What `_vectors` needs. Unlabelled images would lean towards their commonest class."""
        return {"centre": support.centre()}

    def _vectors(self, features: Features, basis: Mapping[str, Tensor]) -> Tensor:
        return features.directions(basis["centre"], spread=basis.get("spread"))

    def _problem(
        self, support: Features, labels: Tensor, unlabelled: Unlabelled | None
    ) -> tuple[dict[str, Tensor], RidgeSolver, Tensor]:
        """The basis, the solver for all the images, and their centred targets."""
        images = Features.stack([support, unlabelled.features]) if unlabelled else support
        basis = self._basis(support, images)
        vectors = self._vectors(images, basis)
        shown, targets = len(labels), membership(labels, vectors).to(vectors)
        weights = _class_weights(targets) if self.evens_classes else targets.new_ones(shown)
        solver = RidgeSolver(vectors[:shown], self.penalty, weights)
        centred = _centred(targets, weights)
        if not unlabelled:
            return basis, solver, centred
        first = vectors[shown:] @ solver.coefficients(centred)
        clusters = unlabelled.cluster(vectors, torch.cat([labels, first.argmax(1)]), len(targets.T))
        if clusters is not None:
            guesses = solver.loo_predictions(centred).argmax(1)
            if (clusters[:shown] == labels).sum() < (guesses == labels).sum():
                clusters = None
        weights = torch.cat([weights, weights.mean().expand(len(first))])
        solver = RidgeSolver(vectors, self.penalty, weights)
        if clusters is None:
            soft = soft_labels(solver, targets, first, self.rounds, self.self_training_sharpness)
        else:
            soft = F.one_hot(clusters[shown:], len(targets.T)).to(targets)
        return basis, solver, _centred(torch.cat([targets, soft]), weights)


@dataclass(frozen=True, eq=False)
class SelfTraining(Ridge):
    """The inductive form of `self_training`, which trains on unlabelled images, not on queries."""

    unlabelled_options = ("rounds", "sharpness")

    @classmethod
    def of(cls, sharpness: float = 3.0, **options: Any) -> "SelfTraining":
        return cls(self_training_sharpness=sharpness, **options)

    def _basis(self, support: Features, images: Features) -> dict[str, Tensor]:
        return {"centre": _CENTRING * support.centre(), "spread": support.spread()}


def _class_weights(members: Tensor) -> Tensor:
    """A weight for each one-hot row, by which every class counts as much as the smallest."""
    counts = members.sum(0)
    return members @ (counts.min().clamp(min=_FULL_WEIGHT_SHOTS) / counts).clamp(max=1)


def _centred(targets: Tensor, weights: Tensor) -> Tensor:
    return targets - weights @ targets / weights.sum()


def _evening(coefficients: Tensor, labels: Tensor) -> Tensor:
    """A factor for each class's scores."""
    # A class with more images grows longer coefficients, and would outscore the small ones.
    lengths = coefficients.norm(dim=0).clamp(min=1e-9)
    # A small class's direction is partly noise, on which its new images score nothing.
    counts = send(labels.bincount(), lengths.device)
    boost = (1 + _HALF_NOISE_SHOTS / counts.clamp(min=_FULL_WEIGHT_SHOTS)).sqrt()
    return lengths.mean() / lengths * boost / boost.mean()


def _standardised(scores: Tensor) -> Tensor:
    return scores / (scores.std() + _TINY)


def _equal_totals(logits: Tensor, steps: int = 30) -> Tensor:
    """Sinkhorn's scaling of the softmax, to rows that sum to 1 and columns with equal sums."""
    if not logits.is_cpu:  # A card's time goes on launches, and logarithms need two a step.
        for _ in range(steps):
            logits = logits.log_softmax(1).log_softmax(0)
        return logits.softmax(1)
    soft = logits.softmax(1)
    for _ in range(steps):
        soft = soft / (soft.sum(0) + _TINY)
        soft = soft / soft.sum(1, keepdim=True)
    return soft
