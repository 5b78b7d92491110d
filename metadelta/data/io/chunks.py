"""Reading any number of images, or feature vectors, a chunk at a time."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...errors import MetaDeltaError, listing
from ...system.hardware import usable_cores
from ...system.memory import spare_memory
from .images import Picture, read_image

CHUNK = 64  # Images that are decoded, embedded and answered together.

_MEMORY_SHARE = 0.3  # Of what is spare. More than that goes to disk.

Shape = tuple[int, ...]  # (3, side, side) for images; (length,) for vectors.


@dataclass(frozen=True)
class Chunk:
    pictures: list[Picture]
    problems: dict[int, str]  # By position in `pictures`.
    pixels: Tensor  # Of the others.


def vector_length(picture: Picture) -> int | None:
    return len(picture) if isinstance(picture, np.ndarray) and picture.ndim == 1 else None


def typical_side(pictures: Sequence[Picture]) -> int:
    """The median of a sample's longer sides. Broken images are named later, when they are read."""
    sides = []
    for picture in pictures[:: max(1, len(pictures) // 50)]:
        if isinstance(picture, Path):
            with (
                suppress(OSError, ValueError, Image.DecompressionBombError),
                Image.open(picture) as image,
            ):
                sides.append(max(image.size))
        elif isinstance(picture, Image.Image | np.ndarray):
            sides.append(max(picture.size if isinstance(picture, Image.Image) else picture.shape))
    return int(np.median(sides or [0]))


def read_chunks(pictures: Iterable[Picture], shape: Shape) -> Iterator[Chunk]:
    def read(numbered: tuple[int, Picture]) -> np.ndarray | str:
        try:
            return _read(*numbered, shape)
        except MetaDeltaError as error:
            return str(error)

    remaining, kind = enumerate(pictures), _number_type(shape)
    with ThreadPoolExecutor(usable_cores()) as threads:
        while chunk := list(islice(remaining, CHUNK)):
            # Threads pay where there are files to decode, and cost where there are none.
            in_memory = isinstance(chunk[0][1], np.ndarray)
            outcomes = list(map(read, chunk) if in_memory else threads.map(read, chunk))
            problems = {i: o for i, o in enumerate(outcomes) if isinstance(o, str)}
            pixels: np.ndarray = np.array([o for o in outcomes if not isinstance(o, str)], kind)
            yield Chunk([p for _, p in chunk], problems, torch.from_numpy(pixels).view(-1, *shape))


def read_all(pictures: Iterable[Picture], shape: Shape) -> Iterator[Tensor]:
    """At a broken image, stop yielding and read on, so as to name all of them at once."""
    problems: list[str] = []
    for chunk in read_chunks(pictures, shape):
        problems += chunk.problems.values()
        if not problems:
            yield chunk.pixels
    if problems:
        raise MetaDeltaError(f"Replace or remove these images:{listing(problems, most=1000)}")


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


def _read(number: int, picture: Picture, shape: Shape) -> np.ndarray:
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
