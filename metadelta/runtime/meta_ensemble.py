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
from ..ensemble import (
    Ensemble,
    Form,
    choose_ensemble,
    choose_form,
    is_clear_gain,
    predict_tasks,
    soft_accuracies,
    task_accuracies,
)
from ..features import Features
from ..learner import Learner
from ..system.devices import first_device
from .outcome import Outcome
from .run_log import RunLog


@dataclass(frozen=True)
class MetaEnsemble:
    """Each trial can only improve on an incumbent, which stays if the trial breaks."""

    config: Config
    balanced: bool
    run_log: RunLog
    validation: ValidationSet | None

    def learner(self, outcomes: Mapping[str, Outcome], adaptation_tasks: int) -> Learner:
        """The learner that the workers' outcomes make."""
        form, ensemble = self._choice(outcomes)
        members = {}
        for name, each in outcomes.items():
            members[name], _ = each.in_form(form, name)
            self.run_log.worker(name, whitened=bool(members[name].whitening))
            is_used = name in ensemble.shares and (name in form.tuned or not each.with_tail)
            if each.batches and not is_used:
                self.run_log.worker(name, status="trained, not used")
        config = self.config
        learner = Learner(members, ensemble, config.decoder)
        learner = learner.on(config.devices, config.precision, config.cache_megabytes)
        if self.validation and adaptation_tasks:
            tasks = self.validation.tasks[-adaptation_tasks:]
            with self._trial("trying adaptation", "Encoders are not adapted"):
                return self._try_adaptation(learner, replace(self.validation, tasks=tasks))
        return learner

    def _choice(self, outcomes: Mapping[str, Outcome]) -> tuple[Form, Ensemble]:
        # Beside pretrained encoders, a network from scratch has to earn its place on validation.
        pretrained = [name for name, each in outcomes.items() if each.member.config.pretrained]
        names = pretrained or [name for name, each in outcomes.items() if each.batches] or outcomes
        ensemble = Ensemble("fusion", {n: outcomes[n].member.config.weight for n in names})
        whitened = any(each.whitening for each in outcomes.values())
        form = Form(whitened, frozenset((n, 1.0) for n in names if outcomes[n].is_tuned))
        candidates: dict[str, float] = {}
        with self._trial("choosing the ensemble", "The encoders are simply fused"):
            if self.validation and all(outcomes[name].features for name in names):
                form = self._form(outcomes, ensemble, form, self.validation)
                if len(features := self._features(outcomes, form)) > 1:
                    ensemble, candidates = choose_ensemble(
                        self.config.ensembles,
                        ensemble.shares,
                        features,
                        build_decoder(self.config.decoder),
                        self.validation.tasks,
                        self.balanced,
                        self.validation.one_domain,
                    )
        choice = {"chosen": ensemble.name, "shares": ensemble.shares, "candidates": candidates}
        self.run_log.update(ensemble=choice)
        return form, ensemble

    def _form(
        self, outcomes: Mapping[str, Outcome], fusion: Ensemble, fullest: Form, data: ValidationSet
    ) -> Form:
        """Choose what to keep of meta-training, and record what it bought."""
        decoder = build_decoder(self.config.validation.decoder)

        def score(features: Mapping[str, Features]) -> np.ndarray:
            answers = predict_tasks(decoder, fusion.fuse(features), data.tasks, self.balanced)
            return soft_accuracies(answers, data.tasks)

        form, gains = choose_form(
            lambda form: score(self._features(outcomes, form)),
            fullest,
            data.datasets,
            data.one_domain,
        )
        steps = gains.steps
        if any(outcomes[n].features is not outcomes[n].first_features for n in fusion.shares):
            first = {n: each.first_features for n, each in outcomes.items() if each.first_features}
            steps = {"frozen": float(score(first).mean()), "trained": steps.pop("frozen")} | steps
        self.run_log.update(gains={"steps": steps, "added": gains.added, "emphasis": form.tuned})
        return form

    def _features(self, outcomes: Mapping[str, Outcome], form: Form) -> dict[str, Features]:
        device = first_device(self.config.devices)
        found = {name: each.in_form(form, name)[1] for name, each in outcomes.items()}
        return {name: features.to(device) for name, features in found.items() if features}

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
