"""The saved model: one safetensors file, with a JSON manifest as its metadata."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..config import Lifelong
from ..config.schema import parse, plain
from ..encoders.weights import group, grouped, load_metadata, load_weights, save_weights
from ..errors import MetaDeltaError
from ..features import Features
from ..learner.storage import describe_learner, restore_learner
from ..system.files import require_version
from .examples import Examples
from .head import Head
from .model import Model

FORMAT_VERSION = 1

_KEY = "metadelta_classifier"


@dataclass(frozen=True)
class _Manifest:
    format_version: int
    parameters: dict[str, Any]
    classes: tuple[Any, ...]
    image_size: int
    lifelong: Lifelong | None
    learner: dict[str, Any]
    block_weights: tuple[float, ...]
    names: tuple[str, ...]
    keys: tuple[str, ...]
    sharpness: float
    unknown_below: float


def save_model(model: Model, parameters: dict[str, Any], path: Path) -> None:
    examples, head = model.examples, model.head
    learner, states = describe_learner(model.learner)
    manifest = _Manifest(
        FORMAT_VERSION,
        parameters,
        tuple(model.classes.tolist()),
        model.image_size,
        model.lifelong,
        learner,
        examples.features.weights,
        tuple(examples.names),
        tuple(examples.keys),
        head.sharpness,
        head.unknown_below,
    )
    groups = {f"member.{name}": state for name, state in states.items()} | {
        "features": {str(i): block for i, block in enumerate(examples.features.blocks)},
        "centre": {str(i): block for i, block in enumerate(head.centre)},
        "examples": {"labels": examples.labels},
        "head": {"coefficients": head.coefficients, "bias": head.bias, "left_out": head.left_out},
    }
    save_weights(grouped(groups), path, metadata={_KEY: json.dumps(plain(manifest))})


def load_model(path: Path, trusted: Collection[str]) -> tuple[Model, dict[str, Any]]:
    """Return the model, and the parameters of the estimator that fitted it."""
    raw = _read_manifest(path)
    require_version(raw, FORMAT_VERSION, path)
    manifest, tensors = parse(_Manifest, raw, str(path)), load_weights(path)

    def blocks(name: str) -> tuple[Tensor, ...]:
        return tuple(tensors[f"{name}/{i}"] for i in range(len(group(tensors, name))))

    learner = restore_learner(
        manifest.learner, lambda name: group(tensors, f"member.{name}"), path, trusted
    ).on(cache_megabytes=0)
    features = Features(blocks("features"), manifest.block_weights)
    examples = Examples(
        features, tensors["examples/labels"], list(manifest.names), list(manifest.keys)
    )
    head = Head(
        blocks("centre"),
        sharpness=manifest.sharpness,
        unknown_below=manifest.unknown_below,
        **group(tensors, "head"),
    )
    model = Model(
        learner, manifest.image_size, np.array(manifest.classes), examples, head, manifest.lifelong
    )
    return model, manifest.parameters


def _read_manifest(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise MetaDeltaError(f"There is no model file at {path}. 'metadelta fit' writes one.")
    try:
        return json.loads(load_metadata(path)[_KEY])
    except (KeyError, ValueError) as error:
        raise MetaDeltaError(
            f"{path} is not a MetaDelta model, or is cut short. Copy it again, or fit a new one."
        ) from error
