"""Nearest class mean (Snell et al. 2017), and its transductive refinement MCT (Kye et al. 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..features import Features


def membership(labels: Tensor) -> Tensor:
    """One-hot rows, of shape (images, ways)."""
    return torch.zeros(len(labels), int(labels.max()) + 1, device=labels.device).scatter_(
        1, labels[:, None], 1
    )


def class_means(vectors: Tensor, members: Tensor) -> Tensor:
    return members.T @ vectors / members.sum(0)[:, None]


def prototypes(
    support: Features, labels: Tensor, query: Features, balanced: bool = False
) -> Tensor:
    """Softmax of minus the squared distance to each class mean."""
    return _closeness(query.flat(), class_means(support.flat(), membership(labels)))


def mct(
    support: Features, labels: Tensor, query: Features, balanced: bool = False, *, rounds: int = 10
) -> Tensor:
    """On the unit sphere, move each prototype towards the queries, weighted by their confidence."""
    known, unknown = F.normalize(support.flat()), F.normalize(query.flat())
    sums = membership(labels).T @ known
    # Dividing by the class's size would change nothing once the prototype has unit length.
    centres = F.normalize(sums)
    for _ in range(rounds):
        centres = F.normalize(sums + _closeness(unknown, centres).T @ unknown)
    return _closeness(unknown, centres)


def _closeness(vectors: Tensor, centres: Tensor) -> Tensor:
    # -|v - c|², less the |v|² that is the same for every class.
    return torch.softmax(2 * vectors @ centres.T - centres.square().sum(1), dim=1)
