"""Labelled examples, decoded once into one array."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ..data.chunks import Shape, read_all
from ..data.images import Picture
from ..data.pool import Batch
from ..errors import MetaDeltaError, listing
from ..memory import spare_memory

_MEMORY_SHARE = 0.3  # Of what is spare. More than that goes to disk.


def decode(
    examples: Sequence[tuple[Picture, str]], classes: Sequence[str], shape: Shape, scratch: Path
) -> Batch:
    """Labels become positions in `classes`. The folder `scratch` takes what memory cannot."""
    numbers = {name: number for number, name in enumerate(classes)}
    if strangers := sorted({label for _, label in examples} - set(numbers)):
        raise MetaDeltaError(f"These validation classes are not trained on:{listing(strangers)}")
    whole, kind = (len(examples), *shape), np.dtype(np.float32 if len(shape) == 1 else np.uint8)
    if math.prod(whole) * kind.itemsize < spare_memory() * _MEMORY_SHARE:
        table = np.empty(whole, kind)
        start = 0
        for chunk in read_all((picture for picture, _ in examples), shape):
            table[start : (start := start + len(chunk))] = chunk.numpy()
    else:
        with tempfile.TemporaryFile(dir=scratch) as file:
            # Written, not mapped, so that a full disk is an error and not a crash.
            for chunk in read_all((picture for picture, _ in examples), shape):
                file.write(chunk.numpy().data)
            file.flush()
            table = np.memmap(file, kind, "r+", shape=whole)
    return Batch(torch.from_numpy(table), torch.tensor([numbers[label] for _, label in examples]))


def resident(examples: Batch, device: torch.device) -> Batch:
    """On a GPU that has room for them, so that no batch crosses the bus."""
    if device.type == "cuda" and examples.images.nbytes < torch.cuda.mem_get_info(device)[0] / 2:
        return Batch(examples.images.to(device), examples.labels.to(device))
    return examples
