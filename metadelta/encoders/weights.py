"""Tensors on disk, as safetensors files with checksums in their metadata."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..errors import MetaDeltaError
from ..system.files import atomic

# The metadata has a checksum of its own, so that it can be checked without reading the tensors.
_TENSORS_CHECKSUM, _METADATA_CHECKSUM = "tensors_crc32", "metadata_crc32"


class WeightsFile(NamedTuple):
    tensors: dict[str, Tensor]
    metadata: dict[str, str]
    checksum: str | None  # Of the tensors. Files from version 0.2 or other programs have none.


def save_weights(
    state: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> str:
    """Write the file whole or not at all, and return the tensors' checksum."""
    tensors = {key: value.detach().cpu().contiguous() for key, value in state.items()}
    header = (metadata or {}) | {_TENSORS_CHECKSUM: _tensors_checksum(tensors)}
    header[_METADATA_CHECKSUM] = json_checksum(sorted(header.items()))
    with atomic(path) as scratch:
        scratch.write_bytes(save(tensors, header))
    return header[_TENSORS_CHECKSUM]


def read_weights_file(path: Path) -> WeightsFile:
    """Read and check a whole file. The tensors are copies, so the file may change afterwards."""
    with _opened(path) as file:
        metadata, checksum = _checked_metadata(file, path)
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    if checksum is None and _is_zeroed(path, tensors):
        raise damaged(path, "much of it is zeros")
    if checksum is not None and checksum != _tensors_checksum(tensors):
        raise damaged(path, "its tensors do not match their checksum")
    return WeightsFile(tensors, metadata, checksum)


def load_weights(path: Path) -> dict[str, Tensor]:
    return read_weights_file(path).tensors


def load_metadata(path: Path) -> dict[str, str]:
    with _opened(path) as file:
        return _checked_metadata(file, path)[0]


def json_checksum(content: object) -> str:
    """A CRC-32 of JSON content. The order of keys counts, and the layout of a file does not."""
    return f"{zlib.crc32(json.dumps(content).encode()):08x}"


def damaged(path: Path, reason: str) -> MetaDeltaError:
    return MetaDeltaError(f"{path} is damaged: {reason}. Copy it again, or make a new one.")


def grouped(groups: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Several sets of tensors, for one file."""
    return {f"{name}/{key}": t for name, part in groups.items() for key, t in part.items()}


def group(tensors: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    return {key.partition("/")[2]: t for key, t in tensors.items() if key.startswith(f"{name}/")}


def _tensors_checksum(tensors: Mapping[str, Tensor]) -> str:
    def describe(tensor: Tensor) -> tuple[object, ...]:
        content = tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy()
        return str(tensor.dtype), tensor.shape, zlib.crc32(content.data)

    return json_checksum({key: describe(tensors[key]) for key in sorted(tensors)})


def _checked_metadata(file: Any, path: Path) -> tuple[dict[str, str], str | None]:
    """Return the caller's metadata, and the checksum that the tensors should have."""
    metadata = file.metadata() or {}
    stated = metadata.pop(_METADATA_CHECKSUM, None)
    if (stated or _TENSORS_CHECKSUM in metadata) and stated != json_checksum(
        sorted(metadata.items())
    ):
        raise damaged(path, "its metadata does not match its checksum")
    return metadata, metadata.pop(_TENSORS_CHECKSUM, None)


def _is_zeroed(path: Path, tensors: Mapping[str, Tensor]) -> bool:
    """Whether a quarter of the file is long runs of zeros, in places where none belong.

    Sound files can show one sign alone: sparse vectors, a pruned layer, or one that starts at zero.
    """
    parts = np.array_split(np.memmap(path, np.uint8, "r"), 32)
    if sum(not part.max(initial=0) for part in parts) < len(parts) / 4:
        return False
    zeros = {key: (t == 0).float().mean() for key, t in tensors.items() if t.dim() > 1}
    return any(share >= (0.25 if key.endswith("weight") else 1) for key, share in zeros.items())


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (OSError, SafetensorError) as error:
        raise MetaDeltaError(
            f"{path} is missing, cut short or damaged ({error}). Copy it again."
        ) from error
