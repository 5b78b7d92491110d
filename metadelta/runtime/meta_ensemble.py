"""Finding out, on validation tasks, how best to combine the workers and whether to adapt."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..budget.timer import Workload
from ..config import Config
from ..data.pool import ValidationSet
from ..decoders import build_decoder
from ..ensemble import Ensemble, choose_ensemble, is_clear_gain, task_accuracies
from ..features import Features
from ..learner import Learner, Member
from ..system.devices import first_device
from .run_log import RunLog


@dataclass
class Trials:
    """Each can only improve on an incumbent, which stays if the trial breaks."""

    config: Config
    workload: Workload
    run_log: RunLog
    validation: ValidationSet | None

    def ensemble(self, members: Mapping[str, Member], features: Mapping[str, Features]) -> Ensemble:
        self.run_log.begin("choosing the ensemble")
        # Beside pretrained encoders, a network from scratch has to earn its place on validation.
        pretrained = [name for name, member in members.items() if member.config.pretrained]
        trained = [name for name in members if self.run_log.facts_of(name).get("checkpoint")]
        shares = {name: members[name].config.weight for name in pretrained or trained or members}
        ensemble = Ensemble("fusion", shares)
        accuracies: dict[str, float] = {}
        if self.validation and len(features) > 1 and set(shares) <= set(features):
            with self._optional("The encoders are simply fused"):
                device = first_device(self.config.devices)
                ensemble, accuracies = choose_ensemble(
                    self.config.ensembles,
                    shares,
                    {name: part.to(device) for name, part in features.items()},
                    build_decoder(self.config.decoder),
                    self.validation.tasks,
                    self.workload.balanced,
                    self.validation.one_domain,
                )
        choice = {"chosen": ensemble.name, "shares": ensemble.shares, "candidates": accuracies}
        self.run_log.update(ensemble=choice)
        return ensemble

    def adaptation(self, learner: Learner, count: int) -> Learner:
        """Switch adaptation on, if it gains clearly on `count` validation tasks."""
        if not (self.validation and count):
            return learner
        self.run_log.begin("trying adaptation")
        tasks, images = self.validation.tasks[-count:], self.validation.images

        def accuracies(candidate: Learner) -> np.ndarray:
            answers = [
                candidate.fit(images[task.support], torch.as_tensor(task.support_labels)).predict(
                    images[task.query], self.workload.balanced
                )
                for task in tasks
            ]
            return task_accuracies(list(map(torch.from_numpy, answers)), tasks)

        able = {n: m for n, m in learner.members.items() if m.config.adaptation.steps}
        adapting = learner.with_members({n: replace(m, adapts=True) for n, m in able.items()})
        used = False
        with self._optional("Encoders are not adapted"):
            frozen, adapted = accuracies(learner), accuracies(adapting)
            used = is_clear_gain(adapted, frozen, tasks)
            means = {"with": float(adapted.mean()), "without": float(frozen.mean())}
            self.run_log.update(adaptation={"used": used, **means})
        return adapting if used else learner

    @contextmanager
    def _optional(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            cause = traceback.format_exc().strip()
            self.run_log.note(f"{consequence}, since {self.run_log.timer.phase} failed:\n{cause}")
