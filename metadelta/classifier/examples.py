"""What a model remembers of its training images: their features, never their pixels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import torch
from torch import Tensor

from ..data.io.chunks import Shape, read_all
from ..data.io.images import Picture
from ..data.pixels import fingerprints
from ..features import Features
from ..learner import Learner
from .standardising import standardiser

UNLABELLED = -1

Progress = Callable[[int], None]  # It is called with the number of images just finished.

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Examples:
    features: Features  # Those of images are in float16.
    labels: Tensor  # Class numbers, or UNLABELLED.
    names: list[str]
    keys: list[str]  # Equal for equal images.
    trained_on: Tensor  # Whether an encoder has trained on the example.
    vectors: Tensor | None = None  # Plain vectors as given, so that they can be standardised anew.

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, wanted: Tensor) -> "Examples":
        if wanted.all():
            return self
        rows = wanted.nonzero().flatten().tolist()
        names, keys = ([column[row] for row in rows] for column in (self.names, self.keys))
        vectors = None if self.vectors is None else self.vectors[wanted]
        features, labels = self.features[wanted], self.labels[wanted]
        return Examples(features, labels, names, keys, self.trained_on[wanted], vectors)

    @property
    def labelled(self) -> "Examples":
        return self[self.labels != UNLABELLED]

    def renumbered(self, new_numbers: Tensor) -> "Examples":
        # UNLABELLED, being -1, picks the entry at the end.
        return replace(
            self, labels=torch.cat([new_numbers, torch.tensor([UNLABELLED])])[self.labels]
        )

    def apart_from(self, others: "Examples") -> "Examples":
        """Those that are not, pixel for pixel, among the others."""
        keys = set(others.keys)
        return self[torch.tensor([key not in keys for key in self.keys], dtype=torch.bool)]

    def updated_with(self, new: "Examples") -> "Examples":
        """An image that comes again takes its new label, and counts once."""
        old = self.apart_from(new)
        vectors = [part.vectors for part in (old, new) if part.vectors is not None]
        trained = set(compress(self.keys, self.trained_on.tolist()))
        was_trained_on = torch.tensor([key in trained for key in new.keys])
        return Examples(
            Features.stack([old.features, new.features]),
            torch.cat([old.labels, new.labels]),
            old.names + new.names,
            old.keys + new.keys,
            torch.cat([old.trained_on, new.trained_on | was_trained_on]),
            torch.cat(vectors) if vectors else None,
        )


def evenly_spaced(mask: Tensor, most: int) -> Tensor:
    """The mask with at most so many of its rows left."""
    rows = torch.where(mask)[0]
    picks = torch.linspace(0, len(rows) - 1, min(len(rows), most)).round().long()
    return torch.zeros_like(mask).index_fill_(0, rows[picks], True)


def in_chunks(count: int) -> Iterator[slice]:
    """Slices that cover so many rows, and always at least one."""
    return (slice(start, start + _ROWS_AT_ONCE) for start in range(0, count or 1, _ROWS_AT_ONCE))


def read_for(learner: Learner, pictures: Sequence[Picture], shape: Shape) -> Iterator[Tensor]:
    """Pixels, in chunks that are large enough to keep the learner's devices busy."""
    waiting: list[Tensor] = []
    for pixels in read_all(pictures, shape):
        waiting.append(pixels)
        if sum(map(len, waiting)) >= learner.embedder.chunk_size:
            yield torch.cat(waiting)
            waiting.clear()
    if waiting:
        yield torch.cat(waiting)


def keys_of(pixels: Tensor) -> list[str]:
    return [key[-12:].hex() for key in fingerprints(pixels)]


def embed(learner: Learner, pixels: Tensor) -> Features:
    """The fused features, on the CPU, where the head computes."""
    return learner.ensemble.fuse(learner.embed(pixels)).to("cpu")


def embed_examples(
    learner: Learner,
    chunks: Iterable[Tensor],
    labels: Tensor,
    names: Sequence[str],
    progress: Progress,
) -> Examples:
    table, vectors = None, []
    keys: list[str] = []
    for pixels in chunks:
        features = embed(learner, pixels)
        if table is None:
            dtype = torch.float32 if pixels.dim() == 2 else torch.float16
            blocks = (torch.empty(len(labels), width, dtype=dtype) for width in features.widths)
            table = Features(tuple(blocks), features.weights)
        for rows, block in zip(table.blocks, features.blocks, strict=True):
            rows[len(keys) : len(keys) + len(pixels)] = block
        keys += keys_of(pixels)
        if standardiser(learner):
            vectors.append(pixels)
        progress(len(pixels))
    assert table is not None
    trained_on = torch.zeros(len(keys), dtype=torch.bool)
    return Examples(
        table, labels, list(names), keys, trained_on, torch.cat(vectors) if vectors else None
    )
