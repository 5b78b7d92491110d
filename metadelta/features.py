"""What encoders give and decoders take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_TINY = 1e-12
_SPREAD_FLOOR = 0.3  # Of the mean spread. It keeps near-constant channels from being blown up.


@dataclass(frozen=True)
class Features:
    """Blocks of shape (images, width), from one or more depths and encoders.

    The weights, one a block, sum to 1.
    """

    blocks: tuple[Tensor, ...]
    weights: tuple[float, ...]

    @classmethod
    def of(cls, *blocks: Tensor, weights: Sequence[float] | None = None) -> "Features":
        weights = weights or [1.0] * len(blocks)
        return cls(blocks, tuple(weight / sum(weights) for weight in weights))

    @classmethod
    def fuse(cls, parts: Sequence["Features"], shares: Sequence[float]) -> "Features":
        """Put several encoders' features of the same images side by side."""
        weights = [
            share * w for part, share in zip(parts, shares, strict=True) for w in part.weights
        ]
        return cls.of(*(block for part in parts for block in part.blocks), weights=weights)

    @classmethod
    def stack(cls, parts: Sequence["Features"]) -> "Features":
        """Put the same encoder's features of different images one after another."""
        columns = zip(*(part.blocks for part in parts), strict=True)
        return cls(tuple(map(torch.cat, columns)), parts[0].weights)

    def __len__(self) -> int:
        return len(self.blocks[0])

    def __getitem__(self, rows: Any) -> "Features":
        return Features(tuple(block[rows] for block in self.blocks), self.weights)

    def only(self, blocks: Sequence[int]) -> "Features":
        """The blocks at these positions."""
        weights = [self.weights[block] for block in blocks]
        return Features.of(*(self.blocks[block] for block in blocks), weights=weights)

    @property
    def widths(self) -> list[int]:
        return [block.shape[1] for block in self.blocks]

    def are_finite(self) -> bool:
        return bool(torch.stack([block.sum() for block in self.blocks]).isfinite().all())

    def to(self, target: torch.device | torch.dtype | str) -> "Features":
        return Features(tuple(block.to(target) for block in self.blocks), self.weights)

    def flat(self) -> Tensor:
        """One vector an image. Several blocks are brought to a common scale and weighted."""
        if len(self.blocks) == 1:
            return self.blocks[0]
        pairs = zip(self.blocks, self.weights, strict=True)
        return torch.cat([F.normalize(block) * weight**0.5 for block, weight in pairs], dim=1)

    def centre(self) -> Tensor:
        """The mean of each block's unit vectors, side by side."""
        return torch.cat([F.normalize(block.float()).mean(0) for block in self.blocks])

    def spread(self) -> Tensor:
        """How much each channel of the unit vectors varies, drawn halfway to its block's mean."""
        spreads = (F.normalize(block.float()).std(0, correction=0) for block in self.blocks)
        return torch.cat([spread + spread.mean() + _TINY for spread in spreads])

    def directions(
        self,
        centre: Tensor | None = None,
        even_channels: bool = False,
        spread: Tensor | None = None,
    ) -> Tensor:
        """Vectors whose dot products are the weighted mean of the blocks' cosines about a centre.

        `even_channels` scales each channel by its spread over these images, since those that
        varied most in pretraining need not be the ones that tell these classes apart. A `spread`
        of other images does the same, and leaves each row independent of the rest.
        """
        widths, device = self.widths, self.blocks[0].device
        centre = torch.zeros(sum(widths), device=device) if centre is None else centre
        vectors = torch.empty(len(self), sum(widths), device=device)
        spreads = [None] * len(widths) if spread is None else spread.split(widths)
        parts = self.blocks, self.weights, centre.split(widths), spreads, vectors.split(widths, 1)
        for block, weight, middle, given, out in zip(*parts, strict=True):
            unit = F.normalize(block.detach().float()).sub_(middle)
            if given is not None:
                unit /= given
            elif even_channels:
                own = unit.square().mean(0).sqrt()
                unit /= own + _SPREAD_FLOOR * own.mean() + _TINY
            torch.mul(unit, weight**0.5 / (unit.norm(dim=1, keepdim=True) + _TINY), out=out)
        return vectors
