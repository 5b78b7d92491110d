"""The tasks and batches that a submission receives."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...data.datasets import Dataset
from ...data.io.images import read_image
from ...data.io.parallel import decode_all
from ...data.tasks import TaskRows, TaskShape, draw_mixed_tasks
from ...system.memory import spare_memory, total_memory

# Decoded images take at most these shares of the total memory and of the spare memory.
_MEMORY_SHARE, _SPARE_SHARE = 0.15, 0.2


@dataclass
class Task:
    """Each set is (images, labels, original labels). The names are the official ones."""

    num_ways: int
    num_shots: int
    support_set: tuple[Tensor, Tensor, Tensor]
    query_set: tuple[Tensor, Tensor, Tensor]
    original_class_idx: np.ndarray
    dataset: str


class ImageStore:
    """Decodes each image once, as long as they fit in memory."""

    def __init__(self, size: int) -> None:
        self._size = size
        room = max(0, min(total_memory() * _MEMORY_SHARE, spare_memory() * _SPARE_SHARE))
        self._read = lru_cache(int(room) // (3 * size * size))(partial(read_image, size=size))

    def check(self, files: Iterable[Path]) -> None:
        """Decode the files now, and name all that cannot be."""
        for _ in decode_all(self._read, files):
            pass

    def floats(self, files: Sequence[Path]) -> Tensor:
        # NumPy asks for huge pages, which makes filling a large array several times faster.
        images = np.empty((len(files), 3, self._size, self._size), np.float32)
        for image, file in zip(images, files, strict=True):
            np.divide(self._read(file), np.float32(255), out=image)
        return torch.from_numpy(images)

    def task(self, dataset: Dataset, task: TaskRows) -> Task:
        def part(rows: np.ndarray, labels: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
            images = self.floats([dataset.files[row] for row in rows])
            return images, torch.tensor(labels), torch.tensor(dataset.labels[rows])

        if spare_memory() < 0:
            self._read.cache_clear()
        support, query = (
            part(task.support, task.support_labels),
            part(task.query, task.query_labels),
        )
        return Task(task.ways, task.shots, support, query, task.classes, dataset.name)


@dataclass
class TaskGenerator:
    """As in the official harness, every call starts again from the same seed."""

    store: ImageStore
    datasets: Sequence[Dataset]
    shape: TaskShape
    seed: int

    def __call__(self, count: int) -> Iterator[Task]:
        if not self.datasets:
            return
        for rows in draw_mixed_tasks(self.datasets, self.shape, count, self.seed):
            yield self.store.task(self.datasets[rows.dataset], rows)


class BatchGenerator:
    """Shuffled batches over all the data sets, whose class ids follow on from one another."""

    def __init__(
        self, store: ImageStore, datasets: Sequence[Dataset], size: int, seed: int
    ) -> None:
        self._store, self._size = store, size
        self._random = np.random.default_rng(seed)
        self._files = [file for dataset in datasets for file in dataset.files]
        firsts = np.cumsum([0, *(len(dataset.class_names) for dataset in datasets)])
        self._labels = torch.tensor(
            [
                label
                for d, first in zip(datasets, firsts, strict=False)
                for label in d.labels + first
            ]
        )

    def __call__(self, count: int) -> Iterator[list[Tensor]]:
        return islice(self._epochs(), count)

    def _epochs(self) -> Iterator[list[Tensor]]:
        while self._files:
            for rows in torch.from_numpy(self._random.permutation(len(self._files))).split(
                self._size
            ):
                yield [self._store.floats([self._files[row] for row in rows]), self._labels[rows]]
