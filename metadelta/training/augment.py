"""Random changes to a whole batch at once, on its own device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import Augmentation
from ..system.devices import send

_KNOTS = 4  # Along each side, of the elastic displacement.


def augment(images: Tensor, limits: Augmentation, random: torch.Generator) -> Tensor:
    """Give each float image its own distortion."""
    count, device = len(images), images.device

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
    transforms = send(torch.stack([torch.stack(row, dim=1) for row in rows], dim=1), device)
    grid = F.affine_grid(transforms, list(images.shape), align_corners=False)
    if limits.perspective:
        tilt = torch.stack([within(limits.perspective), within(limits.perspective)], dim=1)
        depth = 1 + (grid * send(tilt, device)[:, None, None]).sum(3, keepdim=True)
        grid = grid / depth.clamp(min=0.2)
    if limits.elastic:
        knots = send(torch.randn(count, 2, _KNOTS, _KNOTS, generator=random), device)
        field = F.interpolate(knots, images.shape[2:], mode="bicubic", align_corners=True)
        grid = grid + 2 * limits.elastic * field.permute(0, 2, 3, 1)
    images = _sampled(images, grid)
    if limits.thickness:
        images = _thickened(images, send(within(limits.thickness), device))
    if limits.erase:
        images = _erased(images, send(torch.stack([within(1), within(1)]), device), limits.erase)
    return images


def _sampled(images: Tensor, grid: Tensor) -> Tensor:
    """Beyond an image's edge, its border goes on."""
    if images.is_mps:  # It has no border padding, so the grid stops at the last pixel's centre.
        last = 1 - 1 / images.shape[-1]
        return F.grid_sample(images, grid.clamp(-last, last), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _thickened(images: Tensor, amounts: Tensor) -> Tensor:
    """Positive amounts spread what is bright, and negative ones what is dark."""
    amounts = amounts.view(-1, 1, 1, 1)
    signed = (images * amounts.sign()).contiguous(memory_format=torch.channels_last)
    return images.lerp(F.max_pool2d(signed, 3, 1, 1) * amounts.sign(), amounts.abs().clamp(max=1))


def _erased(images: Tensor, centres: Tensor, side: float) -> Tensor:
    """Cutout (DeVries and Taylor 2017). `centres` is (2, images), from -1 to 1."""
    positions = torch.linspace(-1, 1, images.shape[-1], device=images.device)
    rows, columns = (positions - centres[..., None]).abs() < side
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0.5)


def quarter_turns(images: Tensor, turns: Tensor) -> Tensor:
    """Turn each image anticlockwise by its own number of right angles."""
    turned = torch.stack([images.rot90(turn, (2, 3)) for turn in range(4)])
    return turned[turns, torch.arange(len(images), device=images.device)]
