"""Ways to turn a feature map (images, channels, height, width) into one vector an image."""

import torch
import torch.nn.functional as F
from torch import Tensor


def mean(feature_map: Tensor) -> Tensor:
    return feature_map.mean((2, 3))


def spread(feature_map: Tensor) -> Tensor:
    """Each channel's standard deviation over the image, which describes texture."""
    return (
        (feature_map - feature_map.mean((2, 3), keepdim=True))
        .square()
        .mean((2, 3))
        .add(1e-8)
        .sqrt()
    )


def centre(feature_map: Tensor) -> Tensor:
    """The mean under a bell curve, since the subject tends to be in the middle."""
    side = feature_map.shape[-1]
    offsets = (torch.arange(side, device=feature_map.device) + 0.5) / side - 0.5
    bell = torch.softmax(-offsets.square() / (2 * 0.22**2), dim=0)
    return (feature_map * torch.outer(bell, bell)).sum((2, 3))


def grid(feature_map: Tensor) -> Tensor:
    """The mean of each quarter of the image, which keeps the layout."""
    # Of an odd side, both halves take the middle. mps has adaptive pooling only for even sides.
    sides = feature_map.shape[2:]
    halves, strides = [-(-side // 2) for side in sides], [max(1, side // 2) for side in sides]
    if feature_map.is_mps:
        return F.avg_pool2d(feature_map, halves, strides).expand(-1, -1, 2, 2).flatten(1)
    return F.adaptive_avg_pool2d(feature_map, 2).flatten(1)


POOLINGS = {"mean": mean, "spread": spread, "centre": centre, "grid": grid}
