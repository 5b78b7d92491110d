"""Reading any number of images, or feature vectors, into tensors a chunk at a time."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...system.memory import spare_memory
from .array_chunks import Chunk, Shape, number_type, read_array_chunks, read_arrays
from .array_chunks import vector_length as vector_length
from .images import Picture, longer_side
from .parallel import CHUNK

_MEMORY_SHARE = 0.3  # Pixels that need more than this share of the spare memory go to disk.


def typical_side(pictures: Sequence[Picture]) -> int:
    """The median of a sample's longer sides."""
    sides = filter(None, map(longer_side, pictures[:: max(1, len(pictures) // 50)]))
    return int(np.median(list(sides) or [0]))


def read_chunks(pictures: Iterable[Picture], shape: Shape) -> Iterator[Chunk[Tensor]]:
    """Yield chunks with pixels of (count, *shape). The next one is decoded in the meantime."""
    for chunk in read_array_chunks(pictures, shape):
        yield Chunk(chunk.pictures, chunk.problems, torch.from_numpy(chunk.pixels))


def read_all(pictures: Iterable[Picture], shape: Shape) -> Iterator[Tensor]:
    """Yield pixels of (count, *shape), a chunk at a time, or name all the broken images."""
    return map(torch.from_numpy, read_arrays(pictures, shape))


def read_together(pictures: Sequence[Picture], shape: Shape, scratch: Path | None = None) -> Tensor:
    """All in one array. What memory cannot hold is mapped from a nameless file in `scratch`."""
    whole, kind = (len(pictures), *shape), np.dtype(number_type(shape))
    if math.prod(whole) * kind.itemsize < spare_memory() * _MEMORY_SHARE:
        table = torch.from_numpy(np.empty(whole, kind))
        for rows, chunk in zip(table.split(CHUNK), read_all(pictures, shape), strict=True):
            rows.copy_(chunk)
        return table
    with tempfile.TemporaryFile(dir=scratch) as file:
        # Written, not mapped, so that a full disk is an error and not a crash.
        for chunk in read_all(pictures, shape):
            file.write(chunk.numpy().data)
        file.flush()
        return torch.from_numpy(np.memmap(file, kind, "r+", shape=whole))
