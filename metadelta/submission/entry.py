"""MetaDelta as a challenge's entry, whichever year's interface is put in front of it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..budget.timer import Timer
from ..config import Config
from ..data.pool import LabelledImages
from ..data.run_context import RunContext
from ..learner import Learner, load_learner, save_learner
from ..learner.storage import MANIFEST
from ..runtime.checkpoints import Checkpoints
from ..runtime.controller import Controller
from ..runtime.meta_tester import MetaTester
from ..runtime.run_log import Log, Report, RunLog
from ..runtime.workers.cluster import Cluster, LocalCluster
from ..runtime.workers.remote import remote_engines
from ..system.devices import compute_threads
from .origin import find_setting, first_encoder, own_config

RESOLVED_CONFIG = "config.yaml"

_loaded: dict[tuple[Path, int], "Entry"] = {}


class Entry:
    """A learner on its way through a harness."""

    def __init__(self, learner: Learner, config: Config, tester: MetaTester | None = None) -> None:
        self.learner, self._config, self._tester = learner, config, tester
        self._saved_in: Path | None = None

    @classmethod
    def meta_train(
        cls,
        context: RunContext | None,
        source: Iterator[LabelledImages],
        checkpoints: Path | None = None,
        report: Report | None = None,
        log: Log | None = None,
    ) -> "Entry":
        """Train, unless the options name a saved `learner`; on a `ray` cluster if they name one."""
        torch.set_num_threads(compute_threads())  # A harness gives its submission the machine.
        setting = find_setting(context)
        config, timer, context = setting.config, Timer(setting.deadline), setting.context
        run_log = RunLog(report, log)
        cluster = _cluster(config, context.options.get("ray"))
        earlier = Path(context.resume_from) if context.resume_from else None
        if earlier and not (earlier / MANIFEST).exists():
            earlier = None
        if folder := earlier or context.options.get("learner"):
            learner = _load(Path(folder), config)
            if not (earlier or context.options.get("keep_decoder")):
                learner = replace(learner, decoder=config.decoder)
            workers = {name: member.config for name, member in learner.members.items()}
            config = replace(config, workers=workers, decoder=learner.decoder, plan=None)
        else:
            kept = Checkpoints(checkpoints, run_log, resume=bool(context.resume_from))
            controller = Controller(config, context, timer, cluster, run_log, kept, first_encoder)
            learner, config = controller.meta_train(source)
        if cluster.remote:
            run_log.begin("spreading the learner")
            engines = remote_engines(cluster, learner.members, config, timer, run_log)
            learner = learner.on(config.devices, config.precision, config.cache_megabytes, engines)
        run_log.begin("meta-testing")
        entry = cls(learner, config, MetaTester(learner, context, timer, run_log))
        entry._saved_in = earlier
        return entry

    @classmethod
    def load(cls, folder: Path) -> "Entry":
        """Harnesses call this before every task, so the learner is read only once."""
        key = _identity(folder)
        if key not in _loaded:
            config = own_config()
            _remember(key, cls(_load(folder, config), config))
        return _loaded[key]

    def save(self, folder: Path) -> None:
        if folder != self._saved_in:
            self._config.save(folder / RESOLVED_CONFIG)
            save_learner(self.learner, folder)
        _remember(_identity(folder), self)

    def answer(self, support: Tensor, labels: Tensor, query: Tensor) -> np.ndarray:
        if self._tester:
            return self._tester.answer(support, labels, query)
        return self.learner.fit(support, labels).predict(query, balanced=True)


class SavedEntry:
    """The half of `MyLearner` that every year's interface shares."""

    def __init__(self, entry: Entry | None = None) -> None:
        if entry:
            self.entry = entry

    def save(self, path: str) -> None:
        self.entry.save(Path(path))

    def load(self, path: str) -> None:
        self.entry = Entry.load(Path(path))


def _cluster(config: Config, ray_address: str | None) -> Cluster:
    if ray_address is None:
        return LocalCluster(config.devices)
    from ..runtime.workers.ray_cluster import RayCluster  # Ray is an optional extra.

    return RayCluster(ray_address)


def _load(folder: Path, config: Config) -> Learner:
    learner = load_learner(folder, trusted=config.plugins)
    return learner.on(config.devices, config.precision, config.cache_megabytes)


def _identity(folder: Path) -> tuple[Path, int]:
    manifest = folder.resolve() / MANIFEST
    return manifest, manifest.stat().st_mtime_ns if manifest.exists() else 0


def _remember(key: tuple[Path, int], entry: Entry) -> None:
    _loaded.clear()
    _loaded[key] = entry
