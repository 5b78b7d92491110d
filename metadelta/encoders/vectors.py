"""Encoders for feature vectors."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

_MOST_DEVIATIONS = 5.0  # A column that hardly varied in a few examples must not drown the rest.
_SAME_UNIT_RATIO = 5.0  # Columns share a unit if none varies so many times more than the median.
_POOLED_EXAMPLES = 100  # With so many, a column's own variance counts as much as the common one.
_MOST_SHRINKAGE = 3.0  # A column in a smaller unit than the rest still counts.


class Standardised(nn.Module):
    """Puts columns of any units on one scale."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))

    def forward(self, vectors: Tensor) -> Tensor:
        return ((vectors - self.mean) / self.deviation).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def inverse(self, standardised: Tensor) -> Tensor:
        """The vectors that gave these, but for what was clamped or passed over."""
        return standardised * self.deviation.nan_to_num(posinf=0) + self.mean


def learn_scales(encoder: nn.Module, vectors: Tensor) -> None:
    """Standardise the encoder's columns on these vectors, of shape (examples, inputs)."""
    for module in encoder.modules():
        if isinstance(module, Standardised):
            module.mean.copy_(vectors.mean(0))
            module.deviation.copy_(_deviations(vectors))


def _deviations(vectors: Tensor) -> Tensor:
    """A column that never varies is passed over.

    A few examples give noisy deviations. So where the columns seem to share a unit, as pixels or
    spectra do, each is drawn towards the common one.
    """
    own = vectors.std(0)
    varied = own[own > 0]
    if len(varied) and varied.max() < _SAME_UNIT_RATIO * varied.median():
        share = _POOLED_EXAMPLES / (_POOLED_EXAMPLES + len(vectors))
        pooled = own.square().lerp(varied.square().mean(), share).sqrt()
        own = pooled.minimum(_MOST_SHRINKAGE * own)
    return own.where(own > 0, torch.inf)


def perceptron(inputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Sequential(Standardised(inputs), nn.Linear(inputs, 128), nn.ReLU()), nn.Linear(128, 64)
    )


VECTOR_NETWORKS: dict[str, Callable[[int], nn.Module]] = {
    "standardised": Standardised,
    "perceptron": perceptron,
}
