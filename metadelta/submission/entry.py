"""MetaDelta as a challenge's entry, whichever year's interface is put in front of it.

Meta-training ends in a saved folder, and meta-testing starts from one. Nothing else passes between
them, so they may run in different processes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from ..budget.timer import Timer
from ..config import Config
from ..data.pool import LabelledImages
from ..learner import Learner, load_learner, save_learner
from ..learner.storage import MANIFEST
from ..runtime.checkpoints import Checkpoints
from ..runtime.controller import Controller
from ..runtime.meta_tester import MetaTester
from ..runtime.run_log import RunLog
from ..runtime.workers.cluster import Cluster, LocalCluster
from ..runtime.workers.remote import remote_engines
from ..system.devices import compute_threads
from .origin import Setting, find_setting, first_encoder

RESOLVED_CONFIG = "config.yaml"


@dataclass(frozen=True)
class MetaTrained:
    learner: Learner
    config: Config  # With the plan that repeats the run.


def meta_train(source: Iterator[LabelledImages], logger: Any) -> MetaTrained | None:
    """Train, unless the options name a saved `learner`.

    A resumed run that has saved its learner already gets None. `logger` is the harness's, if any.
    """
    setting = _start(logger)
    config, context = setting.config, setting.context
    if context.resume_from and Path(context.resume_from, MANIFEST).exists():
        return None
    if folder := context.options.get("learner"):
        learner = load_learner(Path(folder), trusted=config.plugins)
        if not context.options.get("keep_decoder"):
            learner = replace(learner, decoder=config.decoder)
        workers = {name: member.config for name, member in learner.members.items()}
        return MetaTrained(
            learner, replace(config, workers=workers, decoder=learner.decoder, plan=None)
        )
    run_log, timer = RunLog(logger), Timer(setting.deadline)
    folder = Path(logger.logs_dir, "checkpoints") if logger else None
    checkpoints = Checkpoints(folder, run_log, resume=bool(context.resume_from))
    controller = Controller(
        config, context, timer, _cluster(setting), run_log, checkpoints, first_encoder
    )
    return MetaTrained(*controller.meta_train(source))


class SavedLearner:
    """The half of `MyLearner` that every year's interface shares."""

    tester: MetaTester

    def __init__(self, trained: MetaTrained | None = None) -> None:
        self._trained, self._logger = trained, None

    def save(self, path: str) -> None:
        if self._trained:
            self._trained.config.save(Path(path, RESOLVED_CONFIG))
            save_learner(self._trained.learner, Path(path))

    def attach_logger(self, logger: Any) -> None:
        """Our harness calls this before `load`, with the logger that meta-training had."""
        self._logger = logger

    def load(self, path: str) -> None:
        manifest = Path(path, MANIFEST).resolve()
        saved_at = manifest.stat().st_mtime_ns if manifest.exists() else 0
        self.tester = _tester(manifest.parent, saved_at, self._logger)


@lru_cache(maxsize=1)
def _tester(folder: Path, saved_at: int, logger: Any) -> MetaTester:
    """Harnesses load the learner before every task, so it is read only once."""
    setting = _start(logger, needs_context=False)
    config, run_log, timer = setting.config, RunLog(logger), Timer(setting.deadline)
    run_log.begin("meta-testing")
    learner, cluster = load_learner(folder, trusted=config.plugins), _cluster(setting)
    engines = (
        remote_engines(cluster, learner.members, config, timer, run_log) if cluster.remote else ()
    )
    learner = learner.on(config.devices, config.precision, config.cache_megabytes, engines)
    return MetaTester(learner, setting.context, timer, run_log, cluster.remote)


def _start(logger: Any, needs_context: bool = True) -> Setting:
    torch.set_num_threads(compute_threads())  # A harness gives its submission the whole machine.
    return find_setting(getattr(logger, "context", None), needs_context)


def _cluster(setting: Setting) -> Cluster:
    if (address := setting.context.options.get("ray")) is None:
        return LocalCluster(setting.config.devices)
    from ..runtime.workers.ray_cluster import RayCluster  # Ray is an optional extra.

    return RayCluster(address)
