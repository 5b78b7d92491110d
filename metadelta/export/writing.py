"""Writing a model as an ONNX file, once that is seen to answer as the model does."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..classifier.model import Model
from ..data.pixels import to_uint8
from ..encoders.vectors import Standardised
from ..errors import MetaDeltaError
from ..system.files import atomic
from . import prepare_libraries
from .running import ExportedModel, checksum_entry

_MAX_WEIGHT_BYTES = 2 * 10**9  # One ONNX file holds less than 2 GiB.
_TOLERANCE, _INT8_TOLERANCE = 0.005, 0.2  # For a probability or an unknown score.
_PROBE_GRAINS = (2, 3, 5, 8, 16, 32)  # Each probe image is enlarged from noise of this side.


def export_model(model: Model, path: Path, int8: bool = False, locked: bool = False) -> None:
    """Write the file whole or not at all. Without `int8`, it computes in float32."""
    prepare_libraries("onnx", "onnxscript", "onnxruntime")
    from .graph import serialised, trace_model
    from .quantising import quantised

    _require_room(model)
    model = replace(model, learner=model.learner.on(["cpu"], "float32", cache_megabytes=0))
    probes = _probes(model)
    wanted = model.answer(probes)

    def checked(content: bytes, tolerance: float) -> bytes:
        found = ExportedModel(content).answer(probes.numpy())
        # The unknown score has no upper limit, so a large one is compared by its ratio.
        drift = (found.familiarity - wanted.familiarity) / np.abs(1 - wanted.familiarity).clip(1)
        gaps = found.probabilities - wanted.probabilities, drift
        if not (gap := np.abs(np.column_stack(gaps)).max()) <= tolerance:
            raise ValueError(f"the file's answers would differ from the model's by {gap:.3f}")
        return content

    try:
        single = trace_model(model, probes[0])
        content = checked(serialised(single, model), _TOLERANCE)
    except Exception as error:  # The tracer, the converter and the runtime have many kinds.
        raise _refusal(model, _root_cause(error)) from error
    if int8:
        single = quantised(single)
        try:
            content = checked(serialised(single, model), _INT8_TOLERANCE)
        except Exception as error:
            raise MetaDeltaError(f"In int8, {_root_cause(error)}. Drop --int8.") from error
    with atomic(path, locked) as scratch, scratch.open("wb") as file:
        file.writelines([content, checksum_entry(content)])


def _require_room(model: Model) -> None:
    states = [member.encoder.state_dict() for member in model.learner.members.values()]
    size = sum(t.nbytes for state in [*states, model.head.decoder.state] for t in state.values())
    if size > _MAX_WEIGHT_BYTES:
        raise MetaDeltaError(
            f"The model's weights take {size / 1e9:.1f} GB, and an ONNX file holds "
            f"{_MAX_WEIGHT_BYTES / 1e9:.0f}. Fit it with smaller encoders."
        )


def _probes(model: Model) -> Tensor:
    """Inputs to compare answers on. They are made up, since a model keeps no pixels."""
    random, shape = torch.Generator().manual_seed(0), model.input_shape
    if len(shape) == 1:
        vectors = torch.randn(len(_PROBE_GRAINS), *shape, generator=random)
        modules = (m for member in model.learner.members.values() for m in member.encoder.modules())
        scales = next((m for m in modules if isinstance(m, Standardised)), None)
        return scales.inverse(vectors) if scales else vectors
    noises = (torch.rand(1, 3, grain, grain, generator=random) for grain in _PROBE_GRAINS)
    return to_uint8(torch.cat([F.interpolate(x, shape[1:], mode="bicubic") for x in noises]))


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if "DataDependent" in type(error).__name__:
        return "its code branches on the values of an input"
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _refusal(model: Model, reason: str) -> MetaDeltaError:
    encoders = ", ".join(member.config.encoder for member in model.learner.members.values())
    return MetaDeltaError(
        f"This model ({encoders}, with the decoder {model.learner.decoder.name}) cannot be "
        f"exported: {reason}. Use it as it is, or fit one with another encoder or decoder."
    )
