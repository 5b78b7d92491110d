"""Random changes to a whole batch at once, on its own device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import Augmentation


def augment(images: Tensor, limits: Augmentation, random: torch.Generator) -> Tensor:
    """Give each float image its own affine distortion."""
    count = len(images)

    def within(limit: float) -> Tensor:
        return (torch.rand(count, generator=random) * 2 - 1) * limit

    angle, shear = within(math.radians(limits.degrees)), within(limits.shear)
    width, height = within(limits.zoom).exp(), within(limits.zoom).exp()
    if limits.flip:
        width = width.copysign(within(1))
    # The grid runs from -1 to 1, so a side is 2 long.
    rows = [
        [width * angle.cos(), height * (shear - angle.sin()), within(2 * limits.shift)],
        [width * angle.sin(), height * angle.cos(), within(2 * limits.shift)],
    ]
    transforms = torch.stack([torch.stack(row, dim=1) for row in rows], dim=1).to(images.device)
    grid = F.affine_grid(transforms, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def quarter_turns(images: Tensor, turns: Tensor) -> Tensor:
    """Turn each image anticlockwise by its own number of right angles."""
    turned = torch.stack([images.rot90(turn, (2, 3)) for turn in range(4)])
    return turned[turns, torch.arange(len(images), device=images.device)]
