"""Drawing few-shot tasks, as row numbers.

Random numbers are used in the order of the official 2022 harness, so a seed gives its tasks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import MetaDeltaError
from .datasets import Dataset


class Span(NamedTuple):
    """A range with both ends included."""

    least: int
    most: int


@dataclass(frozen=True)
class TaskShape:
    """Ways and shots are a fixed number or a span to draw from; either shrinks to fit the data."""

    ways: int | Span
    shots: int | Span
    queries: int

    def in_words(self) -> str:
        """Such as "5-way 1-shot, 15 queries a class"."""
        ways, shots = (
            n if isinstance(n, int) else f"{n.least}–{n.most}" for n in (self.ways, self.shots)
        )
        queries = "1 query" if self.queries == 1 else f"{self.queries} queries"
        return f"{ways}-way {shots}-shot, {queries} a class"


@dataclass(frozen=True, eq=False)
class TaskRows:
    """One task. `support` and `query` are row numbers in its data set; labels start at 0."""

    dataset: int  # The position of the task's data set among those drawn from.
    classes: np.ndarray  # The data set's class id for each label of the task.
    support: np.ndarray
    support_labels: np.ndarray
    query: np.ndarray
    query_labels: np.ndarray

    @property
    def ways(self) -> int:
        return len(self.classes)

    @property
    def shots(self) -> int:
        return len(self.support) // self.ways

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([self.support, self.query])


def draw_task(
    random: np.random.RandomState,
    rows_by_class: Sequence[np.ndarray],
    shape: TaskShape,
    dataset: int,
) -> TaskRows:
    """Draw one task from the data set at position `dataset`."""
    ways = _draw_number(random, shape.ways, floor=2, ceiling=len(rows_by_class))
    spare = min(map(len, rows_by_class)) - shape.queries
    shots = _draw_number(random, shape.shots, floor=1, ceiling=spare)
    classes = random.permutation(len(rows_by_class))[:ways].copy()
    each = shots + shape.queries
    rows = np.stack(
        [random.choice(rows_by_class[c], each, replace=False) for c in classes]
    ).T.ravel()
    labels = np.tile(np.arange(ways), each)
    support = random.permutation(ways * shots)
    query = random.permutation(ways * shape.queries) + ways * shots
    return TaskRows(dataset, classes, rows[support], labels[support], rows[query], labels[query])


def draw_test_tasks(
    datasets: Sequence[Dataset], shape: TaskShape, per_dataset: int, seed: int
) -> list[TaskRows]:
    """Draw the same number of tasks from each data set in turn."""
    for dataset in datasets:
        require_room(dataset, shape, exact=True)
    random = np.random.RandomState(seed)
    return [
        draw_task(random, dataset.rows_by_class, shape, index)
        for index, dataset in enumerate(datasets)
        for _ in range(per_dataset)
    ]


def draw_mixed_tasks(
    datasets: Sequence[Dataset], shape: TaskShape, count: int, seed: int
) -> Iterator[TaskRows]:
    """Draw each task from a random data set."""
    random = np.random.RandomState(seed)
    for _ in range(count):
        index = random.randint(0, len(datasets))
        yield draw_task(random, datasets[index].rows_by_class, shape, index)


def require_room(dataset: Dataset, shape: TaskShape, exact: bool = False) -> None:
    """Refuse a data set too small for these tasks. With `exact`, fixed numbers may not shrink."""
    ways = shape.ways if exact and isinstance(shape.ways, int) else 2
    shots = shape.shots if exact and isinstance(shape.shots, int) else 1
    if len(dataset.class_names) < ways:
        raise MetaDeltaError(
            f"Tasks need {ways} classes, but {dataset.name} has {len(dataset.class_names)}."
        )
    sizes = np.bincount(dataset.labels)
    smallest = dataset.class_names[int(sizes.argmin())]
    if sizes.min() < shots + shape.queries:
        raise MetaDeltaError(
            f"Tasks need {shots + shape.queries} images a class ({shots} to learn from and "
            f"{shape.queries} to test on), but {smallest!r} in "
            f"{dataset.name} has {sizes.min()}. Add images or leave the class out."
        )


def _draw_number(random: np.random.RandomState, wish: int | Span, floor: int, ceiling: int) -> int:
    if isinstance(wish, int):
        return min(wish, ceiling)
    most = min(wish.most, ceiling)
    least = wish.least if wish.least <= most else max(floor, most - (wish.most - wish.least))
    return random.randint(least, most + 1)
