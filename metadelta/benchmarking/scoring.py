"""Decoding every task with every method."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from joblib import Parallel, delayed
from torch import Tensor

from ..data.tasks import TaskRows
from ..decoders import Decoder
from ..ensemble import Ensemble
from ..errors import MetaDeltaError
from ..features import Features
from ..system.devices import thread_limit
from ..system.hardware import usable_cores
from .methods import Method

# From the support set's rows, its labels and the queries' rows to scores (queries, ways).
Answer = Callable[[Tensor, Tensor, Tensor], Tensor]

_FEWEST_TASKS_FOR_PROCESSES = 1000  # Fewer are decoded before a process has imported torch.
_MOST_PROCESSES = 4


def score_methods(
    methods: Sequence[Method],
    tasks_by_shots: Mapping[int, Sequence[TaskRows]],
    by_member: Mapping[str, Features],
    ensemble: Ensemble,
    last_layer: Features | None,
    balanced: bool,
) -> dict[tuple[str, str, int], np.ndarray]:
    """Each task's accuracy, by method, setting and shots.

    A task is too small for several threads, so the baselines go to other processes meanwhile.
    """
    jobs, movable = {}, []
    for method in methods:
        if method.is_ours:
            answer = partial(_by_ensemble, method.decoder, by_member, ensemble, balanced)
        else:
            assert last_layer
            answer = partial(_by_last_layer, method.decoder, last_layer, balanced)
        for shots, tasks in tasks_by_shots.items():
            key = method.name, method.setting, shots
            jobs[key] = partial(_accuracies, method.name, answer, tasks)
            if method.is_baseline:
                movable.append(key)
    is_long = (
        sum(len(tasks_by_shots[shots]) for *_, shots in movable) >= _FEWEST_TASKS_FOR_PROCESSES
    )
    processes = min(usable_cores(), _MOST_PROCESSES) if is_long else 1
    elsewhere = Parallel(processes, return_as="generator", pre_dispatch="all")(
        delayed(jobs[key])() for key in movable
    )
    done = {key: job() for key, job in jobs.items() if key not in movable}
    done.update(zip(movable, elsewhere, strict=True))
    return {key: done[key] for key in jobs}


def _by_ensemble(
    decoder: Decoder,
    features: Mapping[str, Features],
    ensemble: Ensemble,
    balanced: bool,
    support: Tensor,
    labels: Tensor,
    query: Tensor,
) -> Tensor:
    known, unknown = ({n: part[rows] for n, part in features.items()} for rows in (support, query))
    return ensemble.predict(decoder, known, labels, unknown, balanced)


def _by_last_layer(
    decoder: Decoder,
    features: Features,
    balanced: bool,
    support: Tensor,
    labels: Tensor,
    query: Tensor,
) -> Tensor:
    return decoder(features[support], labels, features[query], balanced)


def _accuracies(name: str, answer: Answer, tasks: Sequence[TaskRows]) -> np.ndarray:
    def accuracy(task: TaskRows) -> float:
        rows = map(torch.tensor, (task.support, task.support_labels, task.query))
        scores = torch.as_tensor(answer(*rows))
        if scores.shape != (len(task.query), task.ways) or scores.isnan().any():
            raise MetaDeltaError(
                f"The method {name} must return scores of shape (queries, ways), with no NaN."
            )
        return np.mean(scores.argmax(1).numpy(force=True) == task.query_labels)

    with thread_limit(1):
        return np.array(list(map(accuracy, tasks)))
