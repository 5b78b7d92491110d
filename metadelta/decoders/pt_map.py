"""PT-MAP (Hu et al. 2021): a power transform, then class centres by optimal transport.

    z = x^β / |x^β|;  the support set and the queries are each centred, and normalised again
    M = diag(u) · exp(−λ |z_i − c_k|²) · diag(v),  with rows that sum to 1 and equal columns
    c_k ← c_k + α · (μ_k − c_k),  where μ_k is the mean of class k's images and the queries by M

The article's features are never negative. Here a negative one keeps its sign.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import Count
from ..config.settings import Weight
from ..features import Features
from .prototypes import class_means, membership

_SINKHORN_STEPS, _SINKHORN_TOLERANCE = 1000, 1e-4


def pt_map(
    support: Features,
    labels: Tensor,
    query: Features,
    balanced: bool = True,
    *,
    rounds: Count = 20,
    step: Weight = 0.2,
    power: Weight = 0.5,
    sharpness: Weight = 10.0,
) -> Tensor:
    """Transductive. As published, it takes the classes to be equal whatever `balanced` says."""
    powers = (F.normalize(x.sign() * x.abs() ** power) for x in (support.flat(), query.flat()))
    known, unknown = (F.normalize(z - z.mean(0)) for z in powers)
    vectors, members = torch.cat([known, unknown]), membership(labels)
    scales = np.ones(members.shape[1])

    def assign(centres: Tensor) -> Tensor:
        closeness = (2 * unknown @ centres.T - centres.square().sum(1)).double()
        kernel = (sharpness * closeness).softmax(1).cpu().numpy()
        return torch.from_numpy(_sinkhorn(kernel, scales)).to(centres)

    centres = class_means(known, members)
    for _ in range(rounds):
        centres = centres.lerp(class_means(vectors, torch.cat([members, assign(centres)])), step)
    return assign(centres)


def _sinkhorn(kernel: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The columns' `scales` are updated in place, so that the next round starts nearly solved."""
    rows, columns = kernel.shape
    for _ in range(_SINKHORN_STEPS):
        excess = scales * (np.reciprocal(kernel @ scales) @ kernel) * (columns / rows)
        scales /= excess
        if excess.max() < 1 + _SINKHORN_TOLERANCE:
            break
    return kernel * scales / (kernel @ scales)[:, None]
