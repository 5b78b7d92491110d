"""The saved model: one safetensors file, with a JSON manifest as its metadata."""

import json
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..config import DecoderConfig, Lifelong, Precision
from ..config.schema import parse, plain
from ..decoders import build_inductive_decoder
from ..encoders.int8 import has_int8
from ..encoders.weights import (
    damaged,
    group,
    grouped,
    load_metadata,
    read_weights_file,
    save_weights,
)
from ..errors import MetaDeltaError
from ..features import Features
from ..learner import Learner
from ..learner.storage import describe_learner, require_trusted, restore_learner
from ..system.devices import find_devices
from ..system.files import require_version
from .calibration import Calibration
from .cascade import Stage, StageSettings
from .examples import UNLABELLED, Examples
from .head import Head, calibrated
from .held_out import HeldOut
from .model import Model
from .profiles import ClassProfiles
from .standardising import standardiser

FORMAT_VERSION = 2

_KEY = "metadelta_classifier"
_CALIBRATION = "calibration."  # The prefix of the calibration set's tensors.
_PATH_PARAMETERS = ("config", "learner")


@dataclass(frozen=True)
class _Manifest:
    format_version: int
    parameters: dict[str, Any]
    classes: tuple[Any, ...]
    image_size: int
    lifelong: Lifelong | None
    learner: dict[str, Any]
    block_weights: tuple[float, ...]
    names: tuple[str, ...]  # Those that begin with "./" are paths from the model's folder.
    keys: tuple[str, ...]
    sharpness: float  # The calibrated inverse temperature.
    unknown_below: float
    devices: tuple[str, ...] = ()
    precision: Precision = "auto"
    columns: tuple[str, ...] = ()
    calibration_names: tuple[str, ...] = ()
    calibration_keys: tuple[str, ...] = ()
    stages: tuple[StageSettings, ...] = ()


def save_model(model: Model, parameters: dict[str, Any], path: Path) -> None:
    """`parameters` are those of the estimator. The file holds no absolute path."""
    examples, head, relative = model.examples, model.head, _relative_to(path.resolve().parent)
    members = {
        name: replace(member, config=replace(member.config, weights=None))
        for name, member in model.learner.members.items()
    }
    learner, states = describe_learner(model.learner.with_members(members))
    paths = {k: relative(str(Path(v).resolve())) for k in _PATH_PARAMETERS if (v := parameters[k])}
    parameters = {k: v for k, v in parameters.items() if k != "device"}  # Chosen at each load.
    unseen = model.calibration_set

    def names_in(part: Examples) -> tuple[str, ...]:
        pairs = zip(part.names, part.labels.tolist(), strict=True)
        return tuple("" if label == UNLABELLED else relative(name) for name, label in pairs)

    manifest = _Manifest(
        FORMAT_VERSION,
        {k: v.item() if isinstance(v, np.generic) else v for k, v in parameters.items()} | paths,
        tuple(model.classes.tolist()),
        model.image_size,
        model.lifelong,
        learner,
        examples.features.weights,
        names_in(examples),
        tuple(examples.keys),
        head.calibration.inverse_temperature,
        head.calibration.unknown_below,
        model.devices,
        model.learner.embedder.precision,
        model.columns,
        names_in(unseen) if unseen else (),
        tuple(unseen.keys) if unseen else (),
        tuple(stage.settings for stage in head.stages),
    )
    groups = {f"member.{name}": state for name, state in states.items()} | {
        **_groups_of(examples),
        **(_groups_of(unseen, _CALIBRATION) if unseen else {}),
        "decoder": dict(head.decoder.state),
        "profiles": vars(head.profiles) if head.profiles else {},
        "held_out": vars(head.held_out),
    }
    for number, stage in enumerate(head.stages):
        groups[f"stage{number}.decoder"] = dict(stage.decoder.state)
        groups[f"stage{number}.profiles"] = vars(stage.profiles)
    save_weights(grouped(groups), path, metadata={_KEY: json.dumps(plain(manifest))})


def load_model(
    path: Path, trusted: Collection[str], device: str | None = None
) -> tuple[Model, dict[str, Any]]:
    """Return the model, and the parameters of the estimator that fitted it."""
    manifest, tensors = _read(path)
    require_trusted(manifest.parameters.get("adapt"), path, trusted)
    learner = restore_learner(
        manifest.learner, lambda name: group(tensors, f"member.{name}"), path, trusted
    ).on(*_usable(manifest.devices, manifest.precision, device), cache_megabytes=0)
    folder = path.resolve().parent

    def absolute(name: str) -> str:
        return os.path.normpath(folder / name) if name.startswith("./") else name

    def examples_of(names: Sequence[str], keys: Sequence[str], prefix: str = "") -> Examples:
        columns = group(tensors, f"{prefix}examples")
        return Examples(
            Features(_blocks(tensors, f"{prefix}features"), manifest.block_weights),
            columns["labels"],
            list(map(absolute, names)),
            list(keys),
            columns.get("trained_on", torch.zeros(len(keys), dtype=torch.bool)),
            columns.get("vectors"),
        )

    examples, unseen = examples_of(manifest.names, manifest.keys), None
    if manifest.calibration_keys:
        unseen = examples_of(manifest.calibration_names, manifest.calibration_keys, _CALIBRATION)
    parameters = manifest.parameters
    if manifest.format_version == 1:
        _require_no_zeroed_end(path)
        learner, examples, head = _from_version_1(manifest, tensors, learner, examples)
    else:
        decoder = replace(build_inductive_decoder(learner.decoder), state=group(tensors, "decoder"))
        calibration = Calibration(manifest.sharpness, manifest.unknown_below)
        profiles = ClassProfiles(**state) if (state := group(tensors, "profiles")) else None
        stages = tuple(
            Stage(
                settings,
                replace(decoder, state=group(tensors, f"stage{number}.decoder")),
                ClassProfiles(**group(tensors, f"stage{number}.profiles")),
            )
            for number, settings in enumerate(manifest.stages)
        )
        head = Head(decoder, profiles, HeldOut(**group(tensors, "held_out")), calibration, stages)
        parameters |= {k: absolute(v) for k in _PATH_PARAMETERS if (v := parameters.get(k))}
    model = Model(
        learner,
        manifest.image_size,
        np.array(manifest.classes),
        examples,
        head,
        manifest.lifelong,
        manifest.devices,
        manifest.columns,
        unseen,
    )
    return model, parameters | {"device": device}


def format_version(path: Path) -> int:
    """That of a file which `load_model` has accepted."""
    return int(json.loads(load_metadata(path)[_KEY])["format_version"])


def _groups_of(examples: Examples, prefix: str = "") -> dict[str, dict[str, Tensor]]:
    columns = {"labels": examples.labels, "trained_on": examples.trained_on}
    if examples.vectors is not None:
        columns["vectors"] = examples.vectors
    blocks = {str(i): block for i, block in enumerate(examples.features.blocks)}
    return {f"{prefix}features": blocks, f"{prefix}examples": columns}


def _read(path: Path) -> tuple[_Manifest, dict[str, Tensor]]:
    if not path.is_file():
        raise MetaDeltaError(f"There is no model file at {path}. 'metadelta fit' writes one.")
    tensors, metadata, _ = read_weights_file(path)
    try:
        raw = json.loads(metadata[_KEY])
    except (KeyError, ValueError) as error:
        raise MetaDeltaError(
            f"{path} is not a MetaDelta model. Give a file that 'metadelta fit' wrote."
        ) from error
    require_version(raw, FORMAT_VERSION, path)
    return parse(_Manifest, raw, str(path)), tensors


def _from_version_1(
    manifest: _Manifest, tensors: dict[str, Tensor], learner: Learner, examples: Examples
) -> tuple[Learner, Examples, Head]:
    """The classifier stays as it was saved. Its held-out scores leaked, and are computed again."""
    # The decoder's options were saved, but had no effect.
    learner = replace(learner, decoder=DecoderConfig(learner.decoder.name))
    if manifest.lifelong or any(m.config.adaptation.always for m in learner.members.values()):
        examples = replace(examples, trained_on=examples.labels != UNLABELLED)
    coefficients, centre = tensors["head/coefficients"], torch.cat(_blocks(tensors, "centre"))
    state = {"coefficients": coefficients, "centre": centre}
    if learner.decoder.name == "prototypes":
        state = {"means": coefficients.T / 2}
    decoder = replace(build_inductive_decoder(learner.decoder), state=state)
    if network := standardiser(learner):
        examples = replace(examples, vectors=network.inverse(examples.features.flat().float()))
    return learner, examples, calibrated(decoder, examples, learner)


def _require_no_zeroed_end(path: Path) -> None:
    """Version 1 has no checksum, and its last tensors are the features of the examples."""
    content = np.memmap(path, np.uint8, "r")
    if not content[-len(content) // 4 :].any():
        raise damaged(path, "it ends in zeros")


def _blocks(tensors: dict[str, Tensor], name: str) -> tuple[Tensor, ...]:
    return tuple(tensors[f"{name}/{i}"] for i in range(len(group(tensors, name))))


def _usable(
    saved: tuple[str, ...], precision: Precision, chosen: str | None
) -> tuple[list[str], Precision]:
    """The chosen device, or else the saved ones if this machine has them, or else its own.

    A saved type other than float32 holds only for the saved devices.
    """
    try:
        own = find_devices(saved)
    except MetaDeltaError:
        own = None
    devices = find_devices([chosen]) if chosen else own or find_devices()
    if precision == "int8" and not has_int8(torch.device(devices[0])):
        return devices, "auto"
    return devices, precision if devices == own or precision == "float32" else "auto"


def _relative_to(folder: Path) -> Callable[[str], str]:
    """A function from absolute paths to those that count from `folder`. Other names are kept."""

    @cache
    def way_to(parent: Path) -> str:
        parent = parent.resolve()
        if parent.parts[:2] != folder.parts[:2]:
            # A way that leads through the root would spell out the whole absolute path.
            return f"{parent.name}/" if len(parent.parts) > 2 else ""
        return f"./{Path(os.path.relpath(parent, folder)).as_posix()}/"

    def relative(name: str) -> str:
        file = Path(name)
        return way_to(file.parent) + file.name if file.is_absolute() else name

    return relative
