"""Finding out whether adapting to each task helps."""

from dataclasses import replace

import numpy as np
import torch

from ..data.pool import ValidationSet
from ..ensemble import is_clear_gain, task_accuracies
from ..learner import Learner
from .journal import Journal
from .timer import Workload


def try_adaptation(
    learner: Learner, validation: ValidationSet, count: int, workload: Workload, journal: Journal
) -> None:
    """Leave adaptation switched on only if it gains clearly on `count` validation tasks."""
    tasks, images = validation.tasks[-count:], validation.images

    def accuracies(adapts: bool) -> np.ndarray:
        for name, member in learner.members.items():
            learner.members[name] = replace(
                member, adapts=adapts and member.config.adaptation.steps > 0
            )
        answers = [
            learner.fit(images[task.support], torch.as_tensor(task.support_labels)).predict(
                images[task.query], workload.balanced
            )
            for task in tasks
        ]
        return task_accuracies(list(map(torch.from_numpy, answers)), tasks)

    frozen = accuracies(adapts=False)
    incumbents = dict(learner.members)
    adapted = accuracies(adapts=True)
    if not (used := is_clear_gain(adapted, frozen, tasks)):
        learner.members.update(incumbents)
    journal.update(
        adaptation={"used": used, "with": float(adapted.mean()), "without": float(frozen.mean())}
    )
