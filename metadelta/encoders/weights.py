"""An encoder's weights on disk, as safetensors."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from ..errors import MetaDeltaError
from ..system.files import atomic


def save_weights(
    state: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    with atomic(path) as scratch:
        tensors = {key: value.cpu().contiguous() for key, value in state.items()}
        scratch.write_bytes(save(tensors, metadata))


def load_weights(path: Path) -> dict[str, Tensor]:
    with _explained(path):
        return load_file(path)


def load_metadata(path: Path) -> dict[str, str]:
    with _explained(path), safe_open(path, "pt") as file:
        return file.metadata() or {}


def grouped(groups: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Several sets of tensors, for one file."""
    return {f"{name}/{key}": t for name, part in groups.items() for key, t in part.items()}


def group(tensors: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    return {key.partition("/")[2]: t for key, t in tensors.items() if key.startswith(f"{name}/")}


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise MetaDeltaError(
            f"{path} is missing, cut short or damaged ({error}). Copy it again."
        ) from error
