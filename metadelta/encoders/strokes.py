"""An encoder for line drawings, such as handwriting.

Its weights are from `tools/train_strokes.py`, which shows it random doodles and no real data.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..system.devices import channels_last

WEIGHTS = Path(__file__).with_name("strokes.safetensors")

_SIDE = 28
_INK_SPREAD = 0.4  # Its standard deviation once upright, where the frame runs from -1 to 1.
_STRETCH = 0.6  # 0 keeps a drawing's proportions; 1 makes every drawing square.
_FAINT = 0.1  # Marks below this share of the strongest are the paper's grain.
_TINY = 1e-6


class Upright(nn.Module):
    """One channel of ink, the same whatever the drawing's colour, place, size and slant."""

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return channels_last(_upright(_ink(images.float())).to(images.dtype))


def strokes() -> nn.Module:
    def stage(inputs: int, outputs: int, side: int, *pooling: nn.Module) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False)
        return nn.Sequential(convolution, *pooling, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    return nn.Sequential(
        Upright(),
        stage(1, 32, 5, nn.MaxPool2d(2)),
        stage(32, 64, 3, nn.MaxPool2d(2)),
        stage(64, 128, 3),
        stage(128, 128, 3, nn.MaxPool2d(3, 2)),
        nn.Sequential(nn.Flatten(), nn.Linear(128 * 9, 256, bias=False), nn.BatchNorm1d(256)),
    )


def are_drawings(images: Tensor) -> bool:
    """Whether most of these images, in [0, 1], are colourless marks on plain paper."""
    ink = _ink(images)
    paper = (ink == 0).float().mean((1, 2))
    # A pen leaves full ink along the middle of each stroke. A grey object, as under a microscope,
    # has peaks of many shades.
    is_peak = (ink > 0) & (ink >= F.max_pool2d(ink, 3, stride=1, padding=1))
    peak_ink = (ink * is_peak).sum((1, 2)) / is_peak.sum((1, 2)).clamp(min=1)
    colour = (images.amax(1) - images.amin(1)).flatten(1)
    is_plain = (colour - colour.median(1, keepdim=True).values).abs().mean(1) < 0.02
    return bool(((paper > 0.55) & (peak_ink > 0.75) & is_plain).float().mean() > 0.8)


def _ink(images: Tensor) -> Tensor:
    """From 0 for paper to 1, whether the marks are dark on light or light on dark."""
    grey = images.mean(1)
    border = torch.cat([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], dim=1)
    marks = (grey - border.median(1).values[:, None, None]).abs()
    return (marks / (marks.amax((1, 2), keepdim=True) + _TINY) - _FAINT).relu() / (1 - _FAINT)


def _upright(ink: Tensor) -> Tensor:
    """Centre each drawing, take out its slant and bring it to one size, all by its moments."""
    count, side, _ = ink.shape
    positions = (torch.arange(side, device=ink.device) + 0.5) / side * 2 - 1
    mass = ink / (ink.sum((1, 2), keepdim=True) + _TINY)
    by_column, by_row = mass.sum(1), mass.sum(2)
    x, y = by_column @ positions, by_row @ positions
    across, down = positions - x[:, None], positions - y[:, None]
    tall = (by_row * down.square()).sum(1) + 1e-3
    slant = (mass * down[:, :, None] * across[:, None]).sum((1, 2)) / tall
    wide = (by_column * across.square()).sum(1) - slant.square() * tall + 1e-3
    spreads = torch.stack([wide, tall]).clamp(min=1e-3).sqrt()
    longer = spreads.amax(0)
    width, height = longer * (spreads / longer) ** _STRETCH / _INK_SPREAD
    transforms = torch.stack([width, slant * height, x, 0 * x, height, y], dim=1).view(-1, 2, 3)
    grid = F.affine_grid(transforms, [count, 1, _SIDE, _SIDE], align_corners=False)
    return F.grid_sample(ink[:, None], grid, align_corners=False)
