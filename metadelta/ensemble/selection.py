"""Choosing the ensemble: candidates are fitted on half of the tasks and judged on the rest."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ..config import EnsembleName
from ..data.tasks import TaskRows
from ..decoders import Decoder
from ..features import Features
from .combine import Ensemble
from .significance import carries_over, is_clear_gain, predict_tasks, task_accuracies
from .stacker import fit_stacker

_SMALLEST_ERROR = 1e-3
_SMALLEST_SHARE = 0.02  # A worker with less is not worth its time.


def choose_ensemble(
    names: Sequence[EnsembleName],
    shares: dict[str, float],
    features: Mapping[str, Features],
    decoder: Decoder,
    tasks: Sequence[TaskRows],
    balanced: bool,
    one_domain: bool = True,
) -> tuple[Ensemble, dict[str, float]]:
    """Return the choice, and each candidate's accuracy. The first name is the incumbent.

    Plain fusion takes the workers in `shares`; the other candidates take all that have features.
    """
    half = len(tasks) // 2
    fitting, judging = tasks[:half], tasks[half:]
    alone = [predict_tasks(decoder, part, tasks, balanced) for part in features.values()]
    answers = [torch.stack(of_task) for of_task in zip(*alone, strict=True)]
    errors = {
        worker: max(_SMALLEST_ERROR, 1 - float(task_accuracies(own[:half], fitting).mean()))
        for worker, own in zip(features, alone, strict=True)
    }

    def fit(name: EnsembleName) -> Ensemble:
        everyone = dict.fromkeys(features, 1.0)
        match name:
            case "fusion":
                return Ensemble(name, shares)
            case "weighted_fusion":
                return Ensemble(name, shares_by_merit(errors))
            case "best":
                return Ensemble(name, {min(errors, key=errors.__getitem__): 1.0})
            case "stacker":
                labels = [torch.as_tensor(task.query_labels) for task in fitting]
                return Ensemble(name, everyone, tuple(fit_stacker(answers[:half], labels).tolist()))
        return Ensemble(name, everyone)

    def judge(ensemble: Ensemble) -> np.ndarray:
        if ensemble.fuses:
            combined = predict_tasks(decoder, ensemble.fuse(features), judging, balanced)
        else:
            combined = [ensemble.combine(answer) for answer in answers[half:]]
        return task_accuracies(combined, judging)

    candidates = {name: fit(name) for name in names}
    accuracies = {name: judge(ensemble) for name, ensemble in candidates.items()}
    incumbent = names[0]
    # Encoders differ most in which domains they suit, so a favourite of a few says little.
    wins = is_clear_gain if one_domain else carries_over
    datasets = np.array([task.dataset for task in judging])
    winners = [n for n in names if wins(accuracies[n], accuracies[incumbent], datasets)]
    chosen = max(winners, key=lambda name: accuracies[name].mean(), default=incumbent)
    return candidates[chosen], {name: float(values.mean()) for name, values in accuracies.items()}


def shares_by_merit(errors: dict[str, float]) -> dict[str, float]:
    merits = {worker: 1 / error for worker, error in errors.items()}
    shares = {worker: merit / sum(merits.values()) for worker, merit in merits.items()}
    return {worker: share for worker, share in shares.items() if share >= _SMALLEST_SHARE}
