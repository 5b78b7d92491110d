"""The settings of one fit. Each that the user gives takes effect, or is refused."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..config import Config, DecoderConfig, WorkerConfig, load_config, stated_settings
from ..config.loading import written_settings
from ..config.plugins import is_plugin, resolve
from ..decoders import build_inductive_decoder
from ..errors import MetaDeltaError
from ..system.devices import find_devices
from ..training.objectives import OBJECTIVES

_ENCODER_SETTINGS = {"workers", "max_workers", "challengers"}  # A given learner replaces these.
_RUN_SETTINGS = {"validation", "ensembles", "protocol", "tasks", "cache_megabytes", "plan"}


@dataclass(frozen=True)
class FitSettings:
    config: Config
    learner: Path | None = None
    image_size: int | None = None
    adapt: str | None = None

    def __post_init__(self) -> None:
        if self.image_size is not None and not 16 <= self.image_size <= 1024:
            raise MetaDeltaError(f"image_size must be from 16 to 1024, not {self.image_size}.")
        if self.learner and self.image_size:
            raise MetaDeltaError(
                "A meta-trained learner keeps its own sizes. Leave out image_size."
            )
        if self.adapt:
            resolve("objective", self.adapt, OBJECTIVES)

    def on(self, device: str | None) -> "FitSettings":
        """These settings with a device, if one is given, in place of the config's."""
        if not device:
            return self
        return replace(self, config=replace(self.config, devices=tuple(find_devices([device]))))


def stated_time_budget(file: Path | None) -> float | None:
    """That of a preset, or of a config that a run saved, is for runs only."""
    return load_config(file=file).time_budget if "time_budget" in stated_settings(file) else None


def load_fit_config(
    preset: str | None, file: Path | None, has_learner: bool, has_unlabelled: bool
) -> Config:
    """Load a preset or a config, and refuse what the user wrote that `fit` cannot use."""
    config, written = load_config(preset, file), written_settings(file)
    decoder = build_inductive_decoder(config.decoder)
    if idle := sorted(_RUN_SETTINGS & {key for key, value in written.items() if value is not None}):
        raise MetaDeltaError(
            f"{file} sets {', '.join(idle)}, which only 'metadelta run' uses. "
            "Give 'fit' a config without that."
        )
    if has_unlabelled and not decoder.takes_unlabelled:
        raise MetaDeltaError(f"The decoder {config.decoder.name} has no use for unlabelled images.")
    options = set(written.get("decoder", {}).get("options", ()))
    if not has_unlabelled and (idle := sorted(options & set(decoder.unlabelled_options))):
        raise MetaDeltaError(
            f"{file}: in 'fit', the decoder's option {idle[0]} acts only on unlabelled images. "
            "Give some, or remove it."
        )
    workers = written.get("workers") or {}
    if idle := [name for name, worker in workers.items() if worker and worker.get("gpu_levels")]:
        raise MetaDeltaError(
            f"{file}: only 'metadelta run' uses the gpu_levels of {idle[0]}. Move them to levels."
        )
    if has_learner:
        _require_no_encoders(config, preset, file)
    else:
        _require_no_idle_worker(config, written.get("workers") or {}, file)
    return config


def is_ready(worker: WorkerConfig) -> bool:
    """Whether `fit` can use a worker, which needs weights or else training on the examples."""
    return worker.pretrained or worker.adaptation.always


def _require_no_idle_worker(config: Config, written: Iterable[str], file: Path | None) -> None:
    idle = [n for n in written if n in config.workers and not is_ready(config.workers[n])]
    if idle and any(map(is_ready, config.workers.values())):
        raise MetaDeltaError(
            f"{file}: the worker {idle[0]} starts from random weights, so 'fit' cannot use it. "
            "Remove it, or give it 'weights' or an adaptation with 'always: true'."
        )


def _require_no_encoders(config: Config, preset: str | None, file: Path | None) -> None:
    # Naming a worker's own code in a config is how a learner that needs it is trusted.
    grants_trust = any(map(is_plugin, config.plugins - {config.decoder.name}))
    if not grants_trust and (idle := sorted(_ENCODER_SETTINGS & stated_settings(file))):
        raise MetaDeltaError(
            f"{file} sets {', '.join(idle)}, but the learner brings its own encoders. "
            "Leave out one of the two."
        )
    if preset and config.decoder == DecoderConfig() and not config.lifelong:
        raise MetaDeltaError(
            f"The preset {preset} only chooses encoders, and the learner brings its own. "
            "Leave out one of the two."
        )
