"""Reading any number of images, or feature vectors, a chunk at a time."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...errors import MetaDeltaError
from ...system.memory import spare_memory
from .images import Picture, longer_side, read_image
from .parallel import CHUNK, decode_all, decode_each

_MEMORY_SHARE = 0.3  # Pixels that need more than this share of the spare memory go to disk.

Shape = tuple[int, ...]  # (3, side, side) for images; (length,) for vectors.


@dataclass(frozen=True)
class Chunk:
    """`problems` says which `pictures` failed, by position. `pixels` has a row for each other."""

    pictures: list[Picture]
    problems: dict[int, str]
    pixels: Tensor


def vector_length(picture: Picture) -> int | None:
    return len(picture) if isinstance(picture, np.ndarray) and picture.ndim == 1 else None


def typical_side(pictures: Sequence[Picture]) -> int:
    """The median of a sample's longer sides."""
    sides = filter(None, map(longer_side, pictures[:: max(1, len(pictures) // 50)]))
    return int(np.median(list(sides) or [0]))


def read_chunks(pictures: Iterable[Picture], shape: Shape) -> Iterator[Chunk]:
    """Yield chunks with pixels of (count, *shape). The next one is decoded in the meantime."""
    outcomes = decode_each(partial(_read, shape), enumerate(pictures), _is_encoded)
    while chunk := list(islice(outcomes, CHUNK)):
        problems = {i: str(o) for i, (_, o) in enumerate(chunk) if isinstance(o, MetaDeltaError)}
        rows = [outcome for _, outcome in chunk if isinstance(outcome, np.ndarray)]
        yield Chunk([picture for (_, picture), _ in chunk], problems, _stack(rows, shape))


def read_all(pictures: Iterable[Picture], shape: Shape) -> Iterator[Tensor]:
    """Yield pixels of (count, *shape), a chunk at a time, or name all the broken images."""
    rows = decode_all(partial(_read, shape), enumerate(pictures), _is_encoded)
    while chunk := list(islice(rows, CHUNK)):
        yield _stack(chunk, shape)


def read_together(pictures: Sequence[Picture], shape: Shape, scratch: Path | None = None) -> Tensor:
    """All in one array. What memory cannot hold is mapped from a nameless file in `scratch`."""
    whole, kind = (len(pictures), *shape), np.dtype(_number_type(shape))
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


def _number_type(shape: Shape) -> type:
    return np.float32 if len(shape) == 1 else np.uint8


def _stack(rows: list[np.ndarray], shape: Shape) -> Tensor:
    return torch.from_numpy(np.array(rows, _number_type(shape))).view(-1, *shape)


def _is_encoded(numbered: tuple[int, Picture]) -> bool:
    return not isinstance(numbered[1], np.ndarray)


def _read(shape: Shape, numbered: tuple[int, Picture]) -> np.ndarray:
    number, picture = numbered
    length, wanted = vector_length(picture), shape[0] if len(shape) == 1 else None
    if length != wanted:
        found, needed = (f"a vector of {n} numbers" if n else "an image" for n in (length, wanted))
        name = picture if isinstance(picture, Path) else f"Item {number}"
        raise MetaDeltaError(f"{name} is {found}, and the encoder takes {needed}.")
    if not length:
        return read_image(picture, shape[-1])
    if not np.isfinite(vector := np.asarray(picture, np.float32)).all():
        raise MetaDeltaError(f"Vector {number} holds NaN or infinity.")
    return vector
