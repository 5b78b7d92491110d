"""Meta-training in closed form: learn how images vary within a class, and damp those directions.

Pose, lighting and background move the features of every class in much the same way.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..decoders.prototypes import class_means, membership
from ..features import Features
from ..system.devices import seeded

TAIL_WHITENING_IMAGES = 600  # A tail's one block needs fewer images than all the frozen ones.

_DIRECTIONS = 192
_TOLERANCE = 2.0  # Directions with less than this many times the mean variance barely change.


def fit_whitening(features: Features, labels: Tensor) -> tuple[Tensor, ...]:
    """Return a matrix R of shape (directions, width) for each block, to apply as x − xRᵀR."""
    members = membership(labels.unique(return_inverse=True)[1])
    matrices = []
    for block in features.blocks:
        unit = F.normalize(block)
        residuals = unit - members @ class_means(unit, members)
        with seeded(0):
            _, spreads, directions = torch.svd_lowrank(residuals, min(_DIRECTIONS, *unit.shape))
        variances = spreads.square() / residuals.square().sum(0).mean().clamp(min=1e-12)
        damping = 1 - (1 + variances / _TOLERANCE).rsqrt()
        matrices.append((directions * damping.sqrt()).T.contiguous())
    return tuple(matrices)


def whiten(features: Features, matrices: Sequence[Tensor]) -> Features:
    """The blocks beyond the last matrix, such as a later tail's, stay as they are."""
    pairs = zip(map(F.normalize, features.blocks), matrices, strict=False)
    whitened = tuple(unit - unit @ r.T @ r for unit, r in pairs)
    return Features(whitened + features.blocks[len(whitened) :], features.weights)
