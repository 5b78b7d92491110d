"""The saved learner: a folder with `learner.json` and a safetensors file for each member."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from ..config import DecoderConfig, Views, WorkerConfig
from ..config.plugins import is_plugin
from ..config.schema import parse, plain
from ..encoders import build_encoder
from ..encoders.weights import load_weights, save_weights
from ..ensemble import Ensemble
from ..errors import MetaDeltaError
from ..system.files import read_json, require_version, write_json
from .learner import Learner
from .member import Member

FORMAT_VERSION = 1
MANIFEST = "learner.json"

_WHITENING = "whitening."


@dataclass(frozen=True)
class _SavedMember:
    config: WorkerConfig
    views: Views
    adapts: bool


@dataclass(frozen=True)
class _Manifest:
    format_version: int
    members: dict[str, _SavedMember]
    ensemble: Ensemble
    decoder: DecoderConfig


def save_learner(learner: Learner, folder: Path) -> None:
    manifest, states = describe_learner(learner)
    # The manifest goes first and comes back last, so it never describes the wrong weights.
    (folder / MANIFEST).unlink(missing_ok=True)
    for name, state in states.items():
        save_weights(state, folder / f"{name}.safetensors")
    write_json(folder / MANIFEST, manifest)


def load_learner(folder: Path, trusted: Collection[str] = ()) -> Learner:
    """Loading runs no code that the files name, unless `trusted` lists it as `module:name`."""
    path = folder / MANIFEST
    return restore_learner(
        read_json(path), lambda name: load_weights(folder / f"{name}.safetensors"), path, trusted
    )


def describe_learner(learner: Learner) -> tuple[dict[str, Any], dict[str, dict[str, Tensor]]]:
    """Return the manifest, and each member's tensors."""
    members, states = {}, {}
    for name in learner.ensemble.shares:
        member = learner.members[name]
        whitening = {f"{_WHITENING}{i}": matrix for i, matrix in enumerate(member.whitening)}
        states[name] = member.encoder.state_dict() | whitening
        members[name] = _SavedMember(member.config, member.views, member.adapts)
    return plain(_Manifest(FORMAT_VERSION, members, learner.ensemble, learner.decoder)), states


def restore_learner(
    raw: dict[str, Any],
    state_of: Callable[[str], dict[str, Tensor]],
    source: Path,
    trusted: Collection[str],
) -> Learner:
    require_version(raw, FORMAT_VERSION, source)
    manifest = parse(_Manifest, raw, str(source))
    for name in [manifest.decoder.name, *(m.config.encoder for m in manifest.members.values())]:
        if is_plugin(name) and name not in trusted:
            raise MetaDeltaError(
                f"{source} needs the code {name!r}. If you trust that code, name it: "
                "in the --config for a learner, or with --trust for a model."
            )
    members = {}
    for name, saved in manifest.members.items():
        state = state_of(name)
        blocks = sum(key.startswith(_WHITENING) for key in state)
        whitening = tuple(state.pop(f"{_WHITENING}{i}") for i in range(blocks))
        encoder = build_encoder(saved.config, state=state)
        members[name] = Member(saved.config, encoder, saved.views, whitening, saved.adapts)
    return Learner(members, manifest.ensemble, manifest.decoder)
