"""A benchmark's tasks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.datasets import Dataset
from ..data.tasks import TaskRows, TaskShape, draw_test_tasks

_CONCENTRATION = 2.0  # Of the Dirichlet distribution, as in Veilleux et al. (2021).


def draw_tasks(
    dataset: Dataset, shape: TaskShape, count: int, seed: int, skewed: bool
) -> list[TaskRows]:
    """With `skewed`, the classes and the support sets are the same, and the queries are not."""
    tasks, random = draw_test_tasks([dataset], shape, count, seed), np.random.default_rng(seed)
    return [_skewed(task, dataset.rows_by_class, random) for task in tasks] if skewed else tasks


def _skewed(
    task: TaskRows, rows_by_class: Sequence[np.ndarray], random: np.random.Generator
) -> TaskRows:
    """As many queries, in random proportions. What a class cannot supply, the others do."""
    spare = [np.setdiff1d(rows_by_class[c], task.support) for c in task.classes]
    room, counts = np.array(list(map(len, spare))), np.zeros(task.ways, int)
    proportions = random.dirichlet([_CONCENTRATION] * task.ways)
    while missing := len(task.query) - counts.sum():
        chances = proportions * (counts < room)
        counts = np.minimum(room, counts + random.multinomial(missing, chances / chances.sum()))
    rows = [random.choice(own, n, replace=False) for own, n in zip(spare, counts, strict=True)]
    labels, order = np.repeat(np.arange(task.ways), counts), random.permutation(len(task.query))
    return replace(task, query=np.concatenate(rows)[order], query_labels=labels[order])
