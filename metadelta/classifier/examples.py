"""What a model remembers of its training images: their features, never their pixels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..data.pixels import fingerprints
from ..features import Features
from ..learner import Learner

UNLABELLED = -1

Progress = Callable[[int], None]  # Is told how many more images are done.


@dataclass(frozen=True)
class Examples:
    features: Features  # In float16.
    labels: Tensor  # Class numbers, or UNLABELLED.
    names: list[str]
    keys: list[str]  # Equal for equal images.

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, wanted: Tensor) -> "Examples":
        if wanted.all():
            return self
        rows = wanted.nonzero().flatten().tolist()
        names, keys = ([column[row] for row in rows] for column in (self.names, self.keys))
        return Examples(self.features[wanted], self.labels[wanted], names, keys)

    @property
    def labelled(self) -> "Examples":
        return self[self.labels != UNLABELLED]

    def renumbered(self, new_numbers: Tensor) -> "Examples":
        # UNLABELLED, being -1, picks the entry at the end.
        return replace(
            self, labels=torch.cat([new_numbers, torch.tensor([UNLABELLED])])[self.labels]
        )

    def updated_with(self, new: "Examples") -> "Examples":
        """An image that comes again takes its new label, and counts once."""
        again = set(new.keys)
        old = self[torch.tensor([key not in again for key in self.keys])]
        features, labels = (
            Features.stack([old.features, new.features]),
            torch.cat([old.labels, new.labels]),
        )
        return Examples(features, labels, old.names + new.names, old.keys + new.keys)


def embed(learner: Learner, pixels: Tensor) -> Features:
    return learner.ensemble.fuse(learner.embed(pixels))


def embed_examples(
    learner: Learner,
    chunks: Iterable[Tensor],
    labels: Tensor,
    names: Sequence[str],
    progress: Progress,
) -> Examples:
    table = None
    keys: list[str] = []
    for pixels in chunks:
        features = embed(learner, pixels)
        if table is None:
            blocks = (
                torch.empty(len(labels), width, dtype=torch.float16) for width in features.widths
            )
            table = Features(tuple(blocks), features.weights)
        for rows, block in zip(table.blocks, features.blocks, strict=True):
            rows[len(keys) : len(keys) + len(pixels)] = block
        keys += [key[-12:].hex() for key in fingerprints(pixels)]
        progress(len(pixels))
    assert table is not None
    return Examples(table, labels, list(names), keys)
