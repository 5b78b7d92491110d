"""The saved learner: a folder with `learner.json` and a safetensors file for each member."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from ..config import DecoderConfig, Views, WorkerConfig
from ..config.plugins import is_plugin
from ..config.schema import parse, plain
from ..encoders import build_encoder
from ..encoders.weights import damaged, json_checksum, read_weights_file, save_weights
from ..ensemble import Ensemble
from ..errors import MetaDeltaError
from ..system.files import read_json, require_version, write_json
from .learner import Learner
from .member import Member

FORMAT_VERSION = 2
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

    def __post_init__(self) -> None:
        for name in self.members:
            if not re.fullmatch(r"[\w-]+", name):  # Names become file names.
                raise ValueError(
                    f"the member name {name!r} may hold only letters, digits, - and _."
                )
        if strangers := set(self.ensemble.shares) - set(self.members):
            raise ValueError(f"the ensemble names {min(strangers)}, which is not a member.")


def save_learner(learner: Learner, folder: Path) -> None:
    """The manifest is written last, and holds its own checksum and that of each member's file."""
    manifest, states = describe_learner(learner)
    checksums = {MANIFEST: json_checksum(manifest)}
    for name, state in states.items():
        file = _member_file(folder, name)
        checksums[file.name] = save_weights(state, file)
    write_json(folder / MANIFEST, manifest | {"checksums": checksums})


def load_learner(folder: Path, trusted: Collection[str] = ()) -> Learner:
    """Loading runs no code that the files name, unless `trusted` lists it as `module:name`."""
    path = folder / MANIFEST
    raw = read_json(path)
    checksums = raw.pop("checksums", {})  # Format version 1 has none.
    manifest = _parse_manifest(raw, path, trusted)
    if not isinstance(checksums, dict) or (
        checksums and checksums.get(MANIFEST) != json_checksum(raw)
    ):
        raise damaged(path, "it does not match its checksum")

    def state_of(name: str) -> dict[str, Tensor]:
        file = _member_file(folder, name)
        weights = read_weights_file(file)
        if weights.checksum != checksums.get(file.name):
            raise MetaDeltaError(
                f"{file} was not saved with {path}. Copy the learner's whole folder again."
            )
        return weights.tensors

    return _build(manifest, state_of)


def require_trusted(settings: object, source: Path, trusted: Collection[str]) -> None:
    """Refuse saved settings that hold, at any depth, a `module:name` that `trusted` lacks."""
    if names := sorted({name for name in _code_names(settings) if name not in trusted}):
        raise MetaDeltaError(
            f"{source} needs the code {', '.join(map(repr, names))}. If you trust that code, "
            "name it: in the --config for a learner, or with --trust for a model."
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
    """The inverse of `describe_learner`. `state_of` gives a member's tensors by its name."""
    return _build(_parse_manifest(raw, source, trusted), state_of)


def _parse_manifest(raw: dict[str, Any], source: Path, trusted: Collection[str]) -> _Manifest:
    require_version(raw, FORMAT_VERSION, source)
    require_trusted(raw, source, trusted)
    return parse(_Manifest, raw, str(source))


def _code_names(value: object) -> Iterator[str]:
    """All text is searched, so a new setting is covered unless it is exempted here.

    Two settings are never imported from: the path of a `weights` file, and the `options` of a
    user's own decoder, which go only to that trusted code.
    """
    if _names_plugin(value):
        yield str(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _code_names(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            is_path = key == "weights" and isinstance(item, str)
            is_for_plugin = key == "options" and _names_plugin(value.get("name"))
            if not (is_path or is_for_plugin):
                yield from _code_names(item)


def _names_plugin(value: object) -> bool:
    return isinstance(value, str) and is_plugin(value)


def _member_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"


def _build(manifest: _Manifest, state_of: Callable[[str], dict[str, Tensor]]) -> Learner:
    members = {}
    for name, saved in manifest.members.items():
        state = state_of(name)
        blocks = sum(key.startswith(_WHITENING) for key in state)
        whitening = tuple(state.pop(f"{_WHITENING}{i}") for i in range(blocks))
        encoder = build_encoder(saved.config, state=state)
        members[name] = Member(saved.config, encoder, saved.views, whitening, saved.adapts)
    return Learner(members, manifest.ensemble, manifest.decoder)
