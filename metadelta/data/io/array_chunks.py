"""Reading any number of images, or feature vectors, into NumPy arrays a chunk at a time.

This imports no torch. `chunks` gives the same as tensors.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from ...errors import MetaDeltaError
from .images import Picture, read_image
from .parallel import CHUNK, decode_all, decode_each

Shape = tuple[int, ...]  # (3, side, side) for images; (length,) for vectors.

Pixels = TypeVar("Pixels")


@dataclass(frozen=True)
class Chunk(Generic[Pixels]):
    """`problems` says which `pictures` failed, by position. `pixels` has a row for each other."""

    pictures: list[Picture]
    problems: dict[int, str]
    pixels: Pixels


def vector_length(picture: Picture) -> int | None:
    return len(picture) if isinstance(picture, np.ndarray) and picture.ndim == 1 else None


def number_type(shape: Shape) -> type:
    return np.float32 if len(shape) == 1 else np.uint8


def read_array_chunks(
    pictures: Iterable[Picture], shape: Shape, size: int = CHUNK
) -> Iterator[Chunk[np.ndarray]]:
    """Yield chunks with pixels of (count, *shape). The next one is decoded in the meantime."""
    outcomes = decode_each(partial(_read, shape), enumerate(pictures), _is_encoded, size)
    while chunk := list(islice(outcomes, size)):
        problems = {i: str(o) for i, (_, o) in enumerate(chunk) if isinstance(o, MetaDeltaError)}
        rows = [outcome for _, outcome in chunk if isinstance(outcome, np.ndarray)]
        yield Chunk([picture for (_, picture), _ in chunk], problems, _stack(rows, shape))


def read_arrays(pictures: Iterable[Picture], shape: Shape) -> Iterator[np.ndarray]:
    """Yield pixels of (count, *shape), a chunk at a time, or name all the broken images."""
    rows = decode_all(partial(_read, shape), enumerate(pictures), _is_encoded)
    while chunk := list(islice(rows, CHUNK)):
        yield _stack(chunk, shape)


def _stack(rows: list[np.ndarray], shape: Shape) -> np.ndarray:
    return np.array(rows, number_type(shape)).reshape(-1, *shape)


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
