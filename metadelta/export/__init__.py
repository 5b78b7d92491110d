"""A model as one ONNX file. Writing one needs torch, and running one does not."""

import os
from importlib.util import find_spec
from pathlib import Path

from ..errors import MetaDeltaError


def is_exported(path: Path) -> bool:
    """Whether a file starts as ONNX does, with its version, and not as safetensors, with JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(9)
    return start[:1] == b"\x08" and start[8:] != b"{"


def prepare_libraries(*names: str) -> None:
    """Call this before importing ONNX's libraries. It requires them, and stops usage reports."""
    if missing := [name for name in names if not find_spec(name)]:
        raise MetaDeltaError(
            f"ONNX files need {', '.join(missing)}. Run: pip install 'metadelta[onnx]'"
        )
    # ONNX Runtime reads this as it starts. Its function to stop reports comes after the first.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
