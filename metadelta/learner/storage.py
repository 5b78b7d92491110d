"""The saved learner: a folder with `learner.json` and a safetensors file for each member."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..config import DecoderConfig, Views, WorkerConfig
from ..encoders import build_encoder
from ..encoders.weights import load_weights, save_weights
from ..ensemble import Ensemble
from ..errors import MetaDeltaError
from ..files import read_json, write_json
from ..plugins import is_plugin
from ..schema import parse, plain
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
    # The manifest goes first and comes back last, so it never describes the wrong weights.
    (folder / MANIFEST).unlink(missing_ok=True)
    members = {}
    for name in learner.ensemble.shares:
        member = learner.members[name]
        whitening = {f"{_WHITENING}{i}": matrix for i, matrix in enumerate(member.whitening)}
        save_weights(member.encoder.state_dict() | whitening, folder / f"{name}.safetensors")
        members[name] = _SavedMember(member.config, member.views, member.adapts)
    manifest = _Manifest(FORMAT_VERSION, members, learner.ensemble, learner.decoder)
    write_json(folder / MANIFEST, plain(manifest))


def load_learner(folder: Path, trusted: Collection[str] = ()) -> Learner:
    """Loading runs no code that the files name, unless `trusted` lists it as `module:name`."""
    path = folder / MANIFEST
    if not path.is_file():
        raise MetaDeltaError(
            f"{folder} holds no {MANIFEST}. A run saves its learner in ingestion/model."
        )
    raw = read_json(path)
    if (version := raw.get("format_version")) != FORMAT_VERSION:
        raise MetaDeltaError(
            f"{path} has format version {version}, and this MetaDelta reads {FORMAT_VERSION}. "
            "Upgrade MetaDelta."
        )
    manifest = parse(_Manifest, raw, str(path))
    for name in [manifest.decoder.name, *(m.config.encoder for m in manifest.members.values())]:
        if is_plugin(name) and name not in trusted:
            raise MetaDeltaError(
                f"{path} needs the code {name!r}. If you trust it, pass a config that names it."
            )
    members = {}
    for name, saved in manifest.members.items():
        state = load_weights(folder / f"{name}.safetensors")
        blocks = sum(key.startswith(_WHITENING) for key in state)
        whitening = tuple(state.pop(f"{_WHITENING}{i}") for i in range(blocks))
        encoder = build_encoder(saved.config, state=state)
        members[name] = Member(saved.config, encoder, saved.views, whitening, saved.adapts)
    return Learner(members, manifest.ensemble, manifest.decoder)
