"""Nearest class mean (Snell et al. 2017), and its transductive refinement MCT (Kye et al. 2020).

ProtoNet:  cₖ = the mean of class k's support,  p(k | q) = softmaxₖ(−‖q − cₖ‖²)
MCT:       cₖ ← unit(Σ support of k + Σ_q p(k | q) q),  on unit vectors
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import Count
from ..features import Features
from ..system.devices import send
from .inductive import InductiveDecoder, Unlabelled


def membership(labels: Tensor, beside: Tensor | None = None) -> Tensor:
    """One-hot rows, of shape (images, ways), on the device of `beside` or else of the labels."""
    members = torch.zeros(len(labels), int(labels.max()) + 1, device=labels.device)
    members.scatter_(1, labels[:, None], 1)
    return members if beside is None else send(members, beside.device)


def class_means(vectors: Tensor, members: Tensor) -> Tensor:
    return members.T @ vectors / members.sum(0)[:, None]


def prototypes(
    support: Features, labels: Tensor, query: Features, balanced: bool = False
) -> Tensor:
    """Inductive: the softmax of minus the squared distance to each class mean."""
    return Prototypes(sharpness=1, normalises=False).fit(support, labels).probabilities(query)


@dataclass(frozen=True, eq=False)
class Prototypes(InductiveDecoder):
    """Nearest class mean. For unit vectors, a score is 1 − the squared distance to the mean."""

    sharpness: float = 12.0
    normalises: bool = True  # Whether a single block is brought to unit length too.

    min_shots_to_calibrate = 3

    def _learn(
        self, support: Features, labels: Tensor, unlabelled: Unlabelled | None
    ) -> dict[str, Tensor]:
        vectors = self._vectors(support)
        return {"means": class_means(vectors, membership(labels, vectors))}

    def scores(self, query: Features) -> Tensor:
        return _closeness(self._vectors(query), self.state["means"])

    def _vectors(self, features: Features) -> Tensor:
        return features.directions() if self.normalises else features.flat()


def mct(
    support: Features,
    labels: Tensor,
    query: Features,
    balanced: bool = False,
    *,
    rounds: Count = 10,
) -> Tensor:
    """Transductive: on the unit sphere, move each prototype towards the queries like it."""
    known, unknown = F.normalize(support.flat()), F.normalize(query.flat())
    sums = membership(labels, known).T @ known
    # Dividing by the class's size would change nothing once the prototype has unit length.
    centres = F.normalize(sums)
    for _ in range(rounds):
        centres = F.normalize(sums + _closeness(unknown, centres).softmax(1).T @ unknown)
    return _closeness(unknown, centres).softmax(1)


def _closeness(vectors: Tensor, centres: Tensor) -> Tensor:
    # -|v - c|², less the |v|² that is the same for every class.
    return 2 * vectors @ centres.T - centres.square().sum(1)
