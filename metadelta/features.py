"""What encoders give and decoders take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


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

    @property
    def widths(self) -> list[int]:
        return [block.shape[1] for block in self.blocks]

    def are_finite(self) -> bool:
        return all(block.sum().isfinite() for block in self.blocks)

    def to(self, device: torch.device | str) -> "Features":
        return Features(tuple(block.to(device) for block in self.blocks), self.weights)

    def flat(self) -> Tensor:
        """One vector an image. Several blocks are brought to a common scale and weighted."""
        if len(self.blocks) == 1:
            return self.blocks[0]
        pairs = zip(self.blocks, self.weights, strict=True)
        return torch.cat([F.normalize(block) * weight**0.5 for block, weight in pairs], dim=1)
