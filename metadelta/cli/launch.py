"""From the flags of `run` and `ingestion.py` to what the harness is asked to do.

The harness knows nothing of MetaDelta's own settings. Here they become a deadline and options for
the submission, and those that could not take effect are refused.
"""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..config import Config, DecoderConfig, load_config
from ..config.checks import check_used_in_runs, mapping_at
from ..config.loading import written_settings
from ..config.plugins import is_plugin, plugin_sources
from ..config.schema import parse, plain
from ..data.protocols import variant
from ..errors import MetaDeltaError
from ..harness.ingestion.job import Ingestion
from ..packaging.zips import OWN_SUBMISSION, PACKAGE
from ..system.files import read_json, saved_learner
from ..system.processes import process_start_time
from ..system.yaml_files import read_yaml

_HARNESS_SETTINGS = {"time_budget", "protocol", "tasks", "seed"}  # These bind any submission.
_TESTING_SETTINGS = _HARNESS_SETTINGS | {"decoder", "devices", "precision", "cache_megabytes"}
_FREE_TO_CHANGE_ON_RESUMING = {"time_budget", "devices", "cache_megabytes", "provenance"}
_FLAGS = {"max_workers": "--workers", "devices": "--devices"}


def ingestion_request(
    data: Path,
    output: Path,
    *,
    preset: str | None,
    file: Path | None,
    submission: Path | None,
    learner: Path | None,
    ray: str | None,
    resume: bool,
    inductive: bool = False,
    changes: dict[str, int | None] | None = None,
    **flags: Any,
) -> Ingestion:
    """`flags` are the config's settings and `changes` the protocol's. None is not given."""
    if ray == "":
        raise MetaDeltaError("--ray needs an address. Give one, or leave it out.")
    config = load_config(preset, file, decoder={"inductive": True} if inductive else None, **flags)
    config = replace(config, protocol=variant(config.protocol, **changes or {}))
    flags = {key: value for key, value in flags.items() if value is not None}
    written = written_settings(file)
    check_used_in_runs(config, written, str(file))
    submission = submission or OWN_SUBMISSION
    is_ours = submission.resolve() == OWN_SUBMISSION.resolve()
    if not is_ours:
        given = {
            "--preset": preset,
            "--config": file,
            "--learner": learner,
            "--ray": ray,
            "--inductive": inductive,
        }
        _check_submission(submission, {flag for flag in given if given[flag]}, written, flags)

    options: dict[str, Any] = {"ray": ray} if ray else {}
    dependencies = {"copy of MetaDelta": PACKAGE} if is_ours else {}
    decoder = config.decoder
    if learner:
        folder = dependencies["learner"] = saved_learner(learner)
        options["learner"] = str(folder)
        written = _asked_of_learner(file, written) | flags
        _check_learner(folder, config, written, preset)
        stated = written.get("decoder", {}) | ({"inductive": True} if inductive else {})
        decoder, options["keep_decoder"] = _decoder_for_learner(folder, config, stated)
        config = config if options["keep_decoder"] else replace(config, decoder=decoder)
    # Somebody else's submission gets no config, and no budget, that was not asked for.
    has_config = bool(is_ours or preset or file)
    if has_config:
        options["config"] = plain(config)
        dependencies |= _config_dependencies(config)
    fixed = {
        f"setting of {key}": value
        for key, value in options.get("config", {}).items()
        if key not in _FREE_TO_CHANGE_ON_RESUMING
    }
    has_budget = has_config or "time_budget" in flags
    return Ingestion(
        data,
        output,
        submission,
        config.protocol,
        config.tasks,
        seed=config.seed,
        deadline=process_start_time() + config.time_budget if has_budget else None,
        resume=resume,
        options=options,
        decoder=decoder.name if is_ours else None,
        setting=decoder.setting if is_ours else Ingestion.setting,
        fixed_settings=fixed | {"choice of decoder": options.get("keep_decoder")},
        dependencies=dependencies,
    )


def _config_dependencies(config: Config) -> dict[str, Path]:
    """The code and the weights that a config names."""
    code = {f"plug-in {p.name}": p for name in config.plugins for p in plugin_sources(name)}
    weights = {
        f"set of weights for {name}": Path(worker.weights)
        for name, worker in config.workers.items()
        if worker.weights
    }
    return code | weights


def _check_submission(
    submission: Path, given: set[str], written: dict[str, Any], flags: dict[str, Any]
) -> None:
    """Refuse the flags in `given` and the settings that would not reach this submission."""
    if "--ray" in given:
        raise MetaDeltaError("--ray runs MetaDelta's own workers, so it cannot run a submission.")
    if "--inductive" in given:
        raise MetaDeltaError(
            f"--inductive chooses MetaDelta's own decoder, and cannot bind {submission}. "
            "Leave it out."
        )
    config_flags = {_FLAGS[key] for key in flags.keys() - _HARNESS_SETTINGS}
    if config_flags and not given & {"--preset", "--config"}:
        raise MetaDeltaError(
            f"{min(config_flags)} changes a config, and {submission} is given none. "
            "Leave it out, or add --config."
        )
    unread = config_flags | given - {"--config"} | written.keys() - _HARNESS_SETTINGS
    if unread and not _may_read_options(submission):
        raise MetaDeltaError(
            f"{min(unread)} has no effect on {submission}, which does not read logger.context. "
            "Leave it out."
        )


def _may_read_options(submission: Path) -> bool:
    """Code that names neither the run context nor MetaDelta cannot get at the options."""
    sign = re.compile(rb"\bcontext\b|metadelta")
    if submission.is_dir():
        return any(sign.search(f.read_bytes()) for f in submission.rglob("*.py") if f.is_file())
    try:
        with zipfile.ZipFile(submission) as archive:
            names = [name for name in archive.namelist() if name.endswith(".py")]
            return any(sign.search(archive.open(name).read(2**20)) for name in names)
    except (OSError, zipfile.BadZipFile):
        return True  # The harness says what is wrong with it.


def _asked_of_learner(file: Path | None, written: dict[str, Any]) -> dict[str, Any]:
    """Add to `written` what a run's saved config asks for beyond the defaults.

    A run that only tested a learner saves the defaults for the training that it did not do.
    """
    defaults = plain(load_config())
    return {
        key: value
        for key, value in written_settings(file, saved_too=True).items()
        if key in written
        or key in ("workers", "decoder")
        or (key not in ("challengers", "lifelong") and value != defaults[key])
    }


def _check_learner(
    folder: Path, config: Config, written: dict[str, Any], preset: str | None
) -> None:
    """Refuse settings that differ from those that the learner was trained with."""
    manifest, saved_config = read_json(folder / "learner.json"), folder / "config.yaml"
    trained = read_yaml(saved_config) if saved_config.is_file() else {}
    members = {n: mapping_at(m, "config") for n, m in mapping_at(manifest, "members").items()}
    encoders = [worker.encoder for worker in config.workers.values()]
    if preset and any(member.get("encoder") not in encoders for member in members.values()):
        raise MetaDeltaError(
            f"The learner {folder} has other encoders than the preset {preset}. Leave one out."
        )
    # A config may name a trusted encoder under any worker's name.
    by_encoder = {
        name: member
        for name, worker in config.workers.items()
        for member in members.values()
        if member.get("encoder") == worker.encoder and worker.encoder in config.plugins
    }
    trained["workers"] = by_encoder | mapping_at(trained, "workers") | members
    training = {key: value for key, value in written.items() if key not in _TESTING_SETTINGS}
    if key := next(_differences(training, plain(config), trained), None):
        raise MetaDeltaError(
            f"{_FLAGS.get(key, key)} has no effect on the learner {folder}, which was trained "
            "otherwise. Remove it, or leave out --learner to train anew."
        )


def _decoder_for_learner(
    folder: Path, config: Config, stated: dict[str, Any]
) -> tuple[DecoderConfig, bool]:
    """The decoder that will answer, and whether it is the learner's own, unchanged."""
    manifest = folder / "learner.json"
    own = parse(DecoderConfig, mapping_at(read_json(manifest), "decoder"), str(manifest))
    # The learner's own decoder, named without options, is named only so that it is trusted.
    if "options" in stated or stated.get("name", own.name) != own.name:
        return config.decoder, False
    if "inductive" not in stated:
        return own, True
    # Whatever goes into the config is trusted, so only the user may put a plug-in there.
    if is_plugin(own.name) and own.name not in config.plugins:
        raise MetaDeltaError(
            f"The learner {folder} needs the code {own.name!r}. "
            "If you trust it, give a --config that names it."
        )
    return replace(own, inductive=stated["inductive"]), False


def _differences(written: dict[str, Any], asked: Any, trained: Any) -> Iterator[str]:
    """The dotted keys, of those in `written`, at which the other two differ."""
    for key, value in written.items():
        ours, theirs = mapping_at(asked).get(key), mapping_at(trained).get(key)
        if value and isinstance(value, dict) and key not in ("blocks", "plan"):
            yield from (f"{key}.{inner}" for inner in _differences(value, ours, theirs))
        elif ours != theirs:
            yield key
