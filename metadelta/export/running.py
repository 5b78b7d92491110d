"""Running an exported file with ONNX Runtime, without torch."""

import json
import mmap
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import MetaDeltaError
from ..system.files import require_version
from ..system.hardware import usable_cores
from . import prepare_libraries

FORMAT_VERSION = 1
OUTPUTS = ["probabilities", "unknown_score"]

# ONNX's encoding of the metadata entry "crc32", up to its eight hexadecimal digits. Protocol
# buffers may repeat a field anywhere, so the entry can follow the bytes that it sums.
_CHECKSUM_ENTRY = b"\x72\x11\x0a\x05crc32\x12\x08"
_FATAL_ONLY = 4  # ONNX Runtime would print the errors that it also raises.


class ExportedAnswers(NamedTuple):
    probabilities: np.ndarray  # (images, classes)
    familiarity: np.ndarray  # Higher is more like the examples.
    unknown: np.ndarray  # Whether an image looks like none of the classes.


class ExportedModel:
    """An exported graph, from its file or its bytes, that answers as the model does."""

    def __init__(self, source: Path | bytes) -> None:
        prepare_libraries("onnxruntime")
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # For a program that had imported it already.
        options = onnxruntime.SessionOptions()
        # Each core takes images of its own, which needs no waiting between layers.
        options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_ONLY
        self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0]
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.format_version = int(metadata["format_version"])
        self.classes = np.array(json.loads(metadata["classes"]))
        self._threshold = float(metadata["unknown_above"])
        self._cores = usable_cores()

    @property
    def input_shape(self) -> tuple[int, ...]:
        """(3, side, side), or (length,) for vectors."""
        *sides, last = self._input.shape[1:]
        return last, *sides

    def answer(self, pixels: np.ndarray) -> ExportedAnswers:
        """For an array of shape (images, *input_shape)."""

        def run(share: np.ndarray) -> list[np.ndarray]:
            return self._session.run(OUTPUTS, {self._input.name: np.moveaxis(share, 1, -1)})

        if not len(pixels):
            return ExportedAnswers(np.empty((0, len(self.classes))), np.empty(0), np.empty(0, bool))
        shares = np.array_split(pixels, min(len(pixels), self._cores))
        with ThreadPoolExecutor(len(shares)) as threads:
            probabilities, scores = map(np.concatenate, zip(*threads.map(run, shares), strict=True))
        return ExportedAnswers(probabilities, 1 - scores, scores > self._threshold)


def checksum_entry(content: bytes | memoryview) -> bytes:
    """The bytes that end an exported file, after this content."""
    return _CHECKSUM_ENTRY + f"{zlib.crc32(content):08x}".encode()


def load_exported(path: Path) -> ExportedModel:
    """Open a file only if it is, byte for byte, as `metadelta export` wrote it."""
    prepare_libraries("onnxruntime")
    end = -len(checksum_entry(b""))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[end:] != checksum_entry(memoryview(content)[:end]):
            raise MetaDeltaError(
                f"{path} is damaged or edited, or is not from 'metadelta export'. "
                "Copy it again, or export the model again."
            )
    try:
        model = ExportedModel(path)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise MetaDeltaError(
            f"{path} cannot be opened: {error}\nUpgrade onnxruntime and MetaDelta."
        ) from error
    require_version({"format_version": model.format_version}, FORMAT_VERSION, path)
    return model
