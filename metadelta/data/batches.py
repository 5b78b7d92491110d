"""Batches for training: by classes, or shuffled."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

Class = list[Tensor]


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        return Batch(self.images[rows], self.labels[rows])

    def by_class(self) -> list[Class]:
        order, counts = self.labels.argsort(stable=True), self.labels.unique(return_counts=True)[1]
        return [
            [self.images[row] for row in rows.tolist()] for rows in order.split(counts.tolist())
        ]


def draw_batches(
    classes: list[Class], ways: int, each: int, seed: Iterable[int]
) -> Iterator[Batch]:
    """Endless batches of `each` images from each of `ways` classes."""
    random = np.random.default_rng(list(seed))
    while True:
        chosen = random.choice(len(classes), min(ways, len(classes)), replace=False)
        images = [
            classes[label][row]
            for label in chosen
            for row in random.choice(len(classes[label]), each, replace=len(classes[label]) < each)
        ]
        yield Batch(torch.stack(images), torch.from_numpy(chosen).repeat_interleave(each))


def shuffled_batches(examples: Batch, size: int, seed: Iterable[int]) -> Iterator[Batch]:
    """Endless epochs of whole batches, gathered on whichever device holds the examples."""
    random, count = np.random.default_rng(list(seed)), len(examples.labels)
    while True:
        order = torch.from_numpy(random.permutation(count)).to(examples.images.device)
        for rows in order[: max(size, count - count % size)].split(size):
            yield examples[rows]
