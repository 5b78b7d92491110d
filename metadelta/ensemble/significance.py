"""Scoring on validation tasks, and the one test of whether a gain is more than noise."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..data.tasks import TaskRows
from ..decoders import Decoder
from ..features import Features
from ..system.devices import decoding_device, download, send

_STANDARD_ERRORS = 2
_SHARE_OF_ERRORS = 0.05
_SOFTNESS = 0.25


def predict_tasks(
    decoder: Decoder, features: Features, tasks: Sequence[TaskRows], balanced: bool
) -> list[Tensor]:
    """Each task's probabilities, on the CPU. A card gets all the tasks before it is waited for."""
    if not tasks:
        return []
    device = decoding_device(features.blocks[0].device)
    features = features.to(device)
    parts = [rows for task in tasks for rows in (task.support, task.query)]
    rows = send(torch.from_numpy(np.concatenate(parts)), device).split(list(map(len, parts)))
    answers = [
        decoder(features[support], torch.as_tensor(task.support_labels), features[query], balanced)
        for task, support, query in zip(tasks, rows[::2], rows[1::2], strict=True)
    ]
    return download(answers)


def task_accuracies(answers: Sequence[Tensor], tasks: Sequence[TaskRows]) -> np.ndarray:
    pairs = zip(answers, tasks, strict=True)
    return np.array(
        [(answer.argmax(1).numpy() == task.query_labels).mean() for answer, task in pairs]
    )


def soft_accuracies(answers: Sequence[Tensor], tasks: Sequence[TaskRows]) -> np.ndarray:
    """Each task's accuracy, with partial credit for queries near a decision boundary.

    It moves when margins do, so it shows a gain long before answers flip. Margins count against
    the task's own spread of scores, so a decoder's temperature makes no difference.
    """
    scores = []
    for answer, task in zip(answers, tasks, strict=True):
        logits = answer.clamp(min=1e-12).log()
        logits = logits - logits.mean(1, keepdim=True)
        truth = torch.as_tensor(task.query_labels)[:, None]
        margins = logits.gather(1, truth)[:, 0] - logits.scatter(1, truth, -torch.inf).amax(1)
        scores.append(float(torch.sigmoid(margins / (_SOFTNESS * logits.std() + 1e-12)).mean()))
    return np.array(scores)


def is_clear_gain(new: np.ndarray, old: np.ndarray, datasets: np.ndarray | None = None) -> bool:
    """Compare accuracies on the same tasks or images, each of which is from one of `datasets`.

    Tasks share their images, so a paired test alone is too easily passed. The gain must also
    remove a real share of the errors, and hold on each data set.
    """
    gains = new - old
    if len(gains) < 2:
        return False
    noise = _STANDARD_ERRORS * gains.std(ddof=1) / len(gains) ** 0.5
    holds_on_each = datasets is None or (np.bincount(datasets, gains) >= 0).all()
    return bool(gains.mean() > max(noise, _SHARE_OF_ERRORS * (1 - old.mean())) and holds_on_each)


def carries_over(new: np.ndarray, old: np.ndarray, datasets: np.ndarray) -> bool:
    """Whether a gain can be expected on other domains: it is clear on each of several."""
    parts = [datasets == dataset for dataset in set(datasets)]
    return len(parts) > 1 and all(is_clear_gain(new[rows], old[rows]) for rows in parts)
