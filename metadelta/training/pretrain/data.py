"""Labelled examples, decoded once into one array."""

from collections.abc import Sequence
from pathlib import Path

import torch

from ...data.batches import Batch
from ...data.io.chunks import Shape, read_together
from ...data.io.images import Picture
from ...errors import MetaDeltaError, listing
from ...system.devices import free_gpu_memory


def decode(
    examples: Sequence[tuple[Picture, str]], classes: Sequence[str], shape: Shape, scratch: Path
) -> Batch:
    """Labels become positions in `classes`. The folder `scratch` takes what memory cannot."""
    numbers = {name: number for number, name in enumerate(classes)}
    if strangers := sorted({label for _, label in examples} - set(numbers)):
        raise MetaDeltaError(f"These validation classes are not trained on:{listing(strangers)}")
    images = read_together([picture for picture, _ in examples], shape, scratch)
    return Batch(images, torch.tensor([numbers[label] for _, label in examples]))


def resident(examples: Batch, device: torch.device) -> Batch:
    """On a GPU that has room for them, so that no batch crosses the bus."""
    if device.type == "cuda" and examples.images.nbytes < free_gpu_memory(device) / 2:
        return Batch(examples.images.to(device), examples.labels.to(device))
    return examples
