"""Finding out, on validation tasks, how best to combine the workers and whether to adapt."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..config import Config
from ..data.pool import ValidationSet
from ..decoders import build_decoder
from ..ensemble import Ensemble, choose_ensemble, is_clear_gain, task_accuracies
from ..learner import Learner
from ..system.devices import first_device
from .run_log import RunLog
from .worker_trainer import Best


@dataclass(frozen=True)
class MetaEnsemble:
    """Each trial can only improve on an incumbent, which stays if the trial breaks."""

    config: Config
    balanced: bool
    run_log: RunLog
    validation: ValidationSet | None

    def learner(self, best: Mapping[str, Best], adaptation_tasks: int) -> Learner:
        """The learner that the workers' best states make."""
        config, members = self.config, {name: each.member for name, each in best.items()}
        learner = Learner(members, self._ensemble(best), config.decoder)
        learner = learner.on(config.devices, config.precision, config.cache_megabytes)
        if self.validation and adaptation_tasks:
            tasks = self.validation.tasks[-adaptation_tasks:]
            with self._trial("trying adaptation", "Encoders are not adapted"):
                return self._try_adaptation(learner, replace(self.validation, tasks=tasks))
        return learner

    def _ensemble(self, best: Mapping[str, Best]) -> Ensemble:
        # Beside pretrained encoders, a network from scratch has to earn its place on validation.
        pretrained = [name for name, each in best.items() if each.member.config.pretrained]
        trained = [name for name, each in best.items() if each.batches]
        shares = {name: best[name].member.config.weight for name in pretrained or trained or best}
        ensemble = Ensemble("fusion", shares)
        accuracies: dict[str, float] = {}
        with self._trial("choosing the ensemble", "The encoders are simply fused"):
            device = first_device(self.config.devices)
            features = {n: each.features.to(device) for n, each in best.items() if each.features}
            if self.validation and len(features) > 1 and set(shares) <= set(features):
                ensemble, accuracies = choose_ensemble(
                    self.config.ensembles,
                    shares,
                    features,
                    build_decoder(self.config.decoder),
                    self.validation.tasks,
                    self.balanced,
                    self.validation.one_domain,
                )
        choice = {"chosen": ensemble.name, "shares": ensemble.shares, "candidates": accuracies}
        self.run_log.update(ensemble=choice)
        return ensemble

    def _try_adaptation(self, learner: Learner, validation: ValidationSet) -> Learner:
        def accuracies(candidate: Learner) -> np.ndarray:
            images, answers = validation.images, []
            for task in validation.tasks:
                fitted = candidate.fit(images[task.support], torch.as_tensor(task.support_labels))
                answers.append(torch.from_numpy(fitted.predict(images[task.query], self.balanced)))
            return task_accuracies(answers, validation.tasks)

        able = {n: m for n, m in learner.members.items() if m.config.adaptation.steps}
        adapting = learner.with_members({n: replace(m, adapts=True) for n, m in able.items()})
        frozen, adapted = accuracies(learner), accuracies(adapting)
        used = is_clear_gain(adapted, frozen, validation.datasets)
        means = {"with": float(adapted.mean()), "without": float(frozen.mean())}
        self.run_log.update(adaptation={"used": used, **means})
        return adapting if used else learner

    @contextmanager
    def _trial(self, phase: str, consequence: str) -> Iterator[None]:
        self.run_log.begin(phase)
        try:
            yield
        except Exception:
            cause = traceback.format_exc().strip()
            self.run_log.note(f"{consequence}, since {phase} failed:\n{cause}")
