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
from ..devices import first_device
from ..ensemble import Ensemble, choose_ensemble, is_clear_gain, task_accuracies
from ..features import Features
from ..learner import Learner, Member
from .journal import Journal
from .timer import Workload


@dataclass
class Trials:
    """Each can only improve on an incumbent, which stays if the trial breaks."""

    config: Config
    workload: Workload
    journal: Journal
    validation: ValidationSet | None

    def ensemble(self, members: Mapping[str, Member], features: Mapping[str, Features]) -> Ensemble:
        self.journal.begin("choosing the ensemble")
        # Beside pretrained encoders, a network from scratch has to earn its place on validation.
        pretrained = [name for name, member in members.items() if member.config.pretrained]
        trained = [name for name in members if self.journal.facts_of(name).get("checkpoint")]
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
        self.journal.update(ensemble=choice)
        return ensemble

    def adaptation(self, learner: Learner, count: int) -> None:
        """Leave adaptation switched on only if it gains clearly on `count` validation tasks."""
        if not (self.validation and count):
            return
        self.journal.begin("trying adaptation")
        tasks, images = self.validation.tasks[-count:], self.validation.images

        def accuracies() -> np.ndarray:
            answers = [
                learner.fit(images[task.support], torch.as_tensor(task.support_labels)).predict(
                    images[task.query], self.workload.balanced
                )
                for task in tasks
            ]
            return task_accuracies(list(map(torch.from_numpy, answers)), tasks)

        incumbents, used = dict(learner.members), False
        with self._optional("Encoders are not adapted"):
            frozen = accuracies()
            for name, member in incumbents.items():
                learner.members[name] = replace(member, adapts=member.config.adaptation.steps > 0)
            adapted = accuracies()
            used = is_clear_gain(adapted, frozen, tasks)
            means = {"with": float(adapted.mean()), "without": float(frozen.mean())}
            self.journal.update(adaptation={"used": used, **means})
        if not used:
            learner.members.update(incumbents)

    @contextmanager
    def _optional(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            cause = traceback.format_exc().strip()
            self.journal.note(f"{consequence}, since {self.journal.timer.phase} failed:\n{cause}")
