"""An encoder's weights on disk, as safetensors."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from ..errors import MetaDeltaError
from ..files import atomic


def save_weights(
    state: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    with atomic(path) as scratch:
        tensors = {key: value.cpu().contiguous() for key, value in state.items()}
        scratch.write_bytes(save(tensors, metadata))


def load_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise MetaDeltaError(
            f"{path} is missing, cut short or damaged ({error}). Copy it again."
        ) from error
