"""Encoders for feature vectors."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

_MOST_DEVIATIONS = 5.0  # A column that hardly varied in a few examples must not drown the rest.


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


def learn_scales(encoder: nn.Module, vectors: Tensor) -> None:
    """A column that never varies is passed over."""
    for module in encoder.modules():
        if isinstance(module, Standardised):
            deviation, mean = torch.std_mean(vectors, dim=0)
            module.mean.copy_(mean)
            module.deviation.copy_(deviation.where(deviation > 0, torch.inf))


def perceptron(inputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Sequential(Standardised(inputs), nn.Linear(inputs, 128), nn.ReLU()), nn.Linear(128, 64)
    )


VECTOR_NETWORKS: dict[str, Callable[[int], nn.Module]] = {
    "standardised": Standardised,
    "perceptron": perceptron,
}
