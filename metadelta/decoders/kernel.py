"""Kernel ridge regression on several blocks of features: inductive, and with self-training."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..features import Features
from .prototypes import membership

_TINY = 1e-12
_SPREAD_FLOOR = 0.3


def ridge(
    support: Features,
    labels: Tensor,
    query: Features,
    balanced: bool = False,
    *,
    penalty: float = 0.1,
    sharpness: float = 10.0,
) -> Tensor:
    """Regress centred one-hot targets on the support set. No query affects another."""
    centre = centre_of(support)
    known, unknown = centred(support, centre), centred(query, centre)
    scores = unknown @ (known.T @ _coefficients(known @ known.T, labels, penalty))
    return torch.softmax(sharpness * scores, dim=1)


def self_training(
    support: Features,
    labels: Tensor,
    query: Features,
    balanced: bool = False,
    *,
    penalty: float = 0.15,
    rounds: int = 10,
    sharpness: float = 3.0,
) -> Tensor:
    """Refine the queries' soft labels by regression on the whole task."""
    vectors = centred(Features.stack([support, query]), centre_of(support), even_channels=True)
    return refine(vectors @ vectors.T, labels, balanced, penalty, rounds, sharpness)


def refine(
    kernel: Tensor, labels: Tensor, balanced: bool, penalty: float, rounds: int, sharpness: float
) -> Tensor:
    """Self-training on a task's kernel K, which has the support rows first.

    With G = (K + λI)⁻¹ and soft targets Z, Z − GZ / diag(G) is what each row would be predicted
    to be were it left out. So no query ever votes for itself.
    """
    shown = len(labels)
    first = kernel[shown:, :shown] @ _coefficients(kernel[:shown, :shown], labels, penalty)
    inverse = torch.cholesky_inverse(_factor(kernel, penalty))
    influence = inverse[shown:] / inverse.diagonal()[shown:, None]
    return self_train(
        first, lambda z: z[shown:] - influence @ z, labels, balanced, rounds, sharpness
    )


def self_train(
    first_scores: Tensor,
    left_out: Callable[[Tensor], Tensor],
    labels: Tensor,
    balanced: bool,
    rounds: int,
    sharpness: float,
) -> Tensor:
    """`left_out` predicts each query from the targets of all the other rows."""

    def probabilities(scores: Tensor) -> Tensor:
        soft = torch.softmax(sharpness * scores, dim=1)
        return _equal_totals(soft) if balanced else soft

    scores = _standardised(first_scores)
    for _ in range(rounds):
        targets = torch.cat([membership(labels), probabilities(scores)])
        scores = (scores + _standardised(left_out(targets - targets.mean(0)))) / 2
    return probabilities(scores)


def centre_of(support: Features) -> tuple[Tensor, ...]:
    """Only the support set counts: the queries would lean towards their commonest class."""
    return tuple(F.normalize(block.float()).mean(0) for block in support.blocks)


def centred(features: Features, centre: tuple[Tensor, ...], even_channels: bool = False) -> Tensor:
    """Vectors whose dot products are the weighted mean of the blocks' cosines about a centre.

    `even_channels` scales each channel by its spread over these images, since those that were
    loud in pretraining need not be the telling ones here.
    """
    parts = []
    for block, middle, weight in zip(features.blocks, centre, features.weights, strict=True):
        unit = F.normalize(block.float()).sub_(middle)
        if even_channels:
            spread = unit.square().mean(0).sqrt()
            unit /= spread + _SPREAD_FLOOR * spread.mean() + _TINY
        parts.append(unit.mul_(weight**0.5 / (unit.norm(dim=1, keepdim=True) + _TINY)))
    return torch.cat(parts, dim=1)


def _factor(kernel: Tensor, penalty: float) -> Tensor:
    return torch.linalg.cholesky(kernel + penalty * torch.eye(len(kernel), device=kernel.device))


def _coefficients(kernel: Tensor, labels: Tensor, penalty: float) -> Tensor:
    targets = membership(labels)
    return torch.cholesky_solve(targets - targets.mean(0), _factor(kernel, penalty))


def _standardised(scores: Tensor) -> Tensor:
    return scores / (scores.std() + _TINY)


def _equal_totals(soft: Tensor, steps: int = 30) -> Tensor:
    """Sinkhorn's scaling, to rows that sum to 1 and columns with equal sums."""
    for _ in range(steps):
        soft = soft / (soft.sum(0) + _TINY)
        soft = soft / soft.sum(1, keepdim=True)
    return soft
