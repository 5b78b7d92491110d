"""A linear head that is fine-tuned on the support set: the Baseline of Chen et al. (2019).

    p = softmax(W x + b)
    g = ∇ cross-entropy + decay · (W, b),    v ← 0.9 v + 0.1 g,    (W, b) ← (W, b) − rate · v

The steps, the rate, the momentum and the decay are the authors'. To leave nothing to chance, the
head starts at zero, and each step takes the whole support set in place of four images.
A fixed rate suits one scale of features, so they are scaled to a mean support length of 20.
"""

import torch
from torch import Tensor

from ..config import Count
from ..config.settings import Amount
from ..features import Features
from .prototypes import membership

_MOMENTUM, _LENGTH = 0.9, 20


def linear_head(
    support: Features,
    labels: Tensor,
    query: Features,
    balanced: bool = False,
    *,
    steps: Count = 100,
    rate: Amount = 0.01,
    decay: Amount = 0.001,
) -> Tensor:
    """Inductive: softmax regression by gradient descent."""
    known, unknown, targets = support.flat(), query.flat(), membership(labels)
    scale = _LENGTH / known.norm(dim=1).mean().clamp(min=1e-12)
    known, unknown = scale * known, scale * unknown
    # (W, b) is always a sum of the support vectors (x, 1), so only their factors are kept.
    gram, factors = known @ known.T + 1, torch.zeros_like(targets)
    velocity = torch.zeros_like(targets)
    for step in range(steps):
        gradient = ((gram @ factors).softmax(1) - targets) / len(known) + decay * factors
        velocity = gradient.lerp(velocity, _MOMENTUM) if step else gradient
        factors -= rate * velocity
    return ((unknown @ known.T + 1) @ factors).softmax(1)
