"""The distinct meta-training images, split into training and validation classes."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .batches import Batch, Class
from .pixels import fingerprints, to_uint8
from .tasks import Span, TaskRows, TaskShape, draw_task

_MAX_VALIDATION_SETS = 3
_VALIDATION_CLASS_SHARE = 1 / 6
_MIN_VALIDATION_CLASSES = 5
_MIN_VALIDATION_IMAGES_PER_CLASS = 4
_MIN_SAMPLED_PER_CLASS = 6


@dataclass(frozen=True)
class LabelledImages:
    """A lot of images from one data set. Class ids hold only within that data set."""

    dataset: str
    images: Tensor
    class_ids: Tensor


@dataclass(frozen=True)
class ValidationSet:
    images: Tensor
    tasks: list[TaskRows]  # Rows index `images`.
    one_domain: bool  # Whether the test classes can be expected to be of the same kind.

    @property
    def datasets(self) -> np.ndarray:
        """The number of each task's data set."""
        return np.array([task.dataset for task in self.tasks])


@dataclass(frozen=True)
class Split:
    training: list[Class]
    validation: list[list[Class]]  # By data set.
    one_domain: bool

    @property
    def training_images(self) -> int:
        return sum(map(len, self.training))

    @property
    def validation_images(self) -> int:
        return sum(len(images) for classes in self.validation for images in classes)


class Pool:
    """Keeps each distinct image once, by data set and class."""

    def __init__(self) -> None:
        self._datasets: dict[str, dict[int, dict[bytes, Tensor]]] = defaultdict(dict)
        self.bytes = 0

    def add(self, lot: LabelledImages) -> int:
        """Return how many of the images were new."""
        images, classes, new = to_uint8(lot.images), self._datasets[lot.dataset], 0
        for row, (key, class_id) in enumerate(
            zip(fingerprints(images), lot.class_ids.tolist(), strict=True)
        ):
            known = classes.setdefault(class_id, {})
            if key not in known:
                known[key] = images[row].clone()
                new += 1
        self.bytes += new * images.shape[1:].numel()
        return new

    def split(self, seed: int) -> Split:
        """With several data sets, whole sets are held out; with one, some of its classes."""
        random = np.random.default_rng(seed)
        sets = [
            [list(classes[class_id].values()) for class_id in sorted(classes)]
            for _, classes in sorted(self._datasets.items())
        ]
        if len(sets) == 1:
            classes = [sets[0][i] for i in random.permutation(len(sets[0]))]
            share = max(_MIN_VALIDATION_CLASSES, round(len(classes) * _VALIDATION_CLASS_SHARE))
            count = min(share, len(classes) // 2)
            held_out, kept = [classes[:count]], [classes[count:]]
        else:
            sets = [sets[i] for i in random.permutation(len(sets))]
            count = min(_MAX_VALIDATION_SETS, len(sets) // 2)
            held_out, kept = sets[:count], sets[count:]
        usable = [
            [c for c in classes if len(c) >= _MIN_VALIDATION_IMAGES_PER_CLASS]
            for classes in held_out
        ]
        training = [c for classes in kept for c in classes]
        return Split(training, [classes for classes in usable if len(classes) >= 2], len(sets) == 1)


def draw_sample(classes: list[Class], images: int, seed: int) -> Batch:
    """About `images` distinct images, from as many classes as can give several each."""
    each = max(_MIN_SAMPLED_PER_CLASS, images // len(classes))
    order = np.random.default_rng(seed).permutation(len(classes))[: max(1, images // each)]
    chosen = [classes[index][:each] for index in order]
    labels = torch.from_numpy(order).repeat_interleave(torch.tensor(list(map(len, chosen))))
    return Batch(torch.stack([image for images in chosen for image in images]), labels)


def draw_validation(
    split: Split, shape: TaskShape, images: int, tasks: int, seed: int
) -> ValidationSet:
    """Take about `images` images, evenly from the sets, and draw tasks like the test's on them."""
    sets, random = split.validation, np.random.RandomState(seed)
    chosen: list[Tensor] = []
    rows_by_set = []
    allowance = images // len(sets)
    for classes in sets:
        # Variety of classes tells more than depth within one.
        each = int(np.clip(allowance // len(classes), 15, 40))
        rows_by_class = []
        for index in random.permutation(len(classes))[: max(2, allowance // each)]:
            rows_by_class.append(len(chosen) + np.arange(min(each, len(classes[index]))))
            chosen += classes[index][:each]
        rows_by_set.append(rows_by_class)

    def draw(index: int) -> TaskRows:
        queries = min(shape.queries, min(map(len, rows_by_set[index])) * 2 // 3)
        own = _as_hard(replace(shape, queries=queries), len(rows_by_set[index]))
        return draw_task(random, rows_by_set[index], own, index)

    return ValidationSet(
        torch.stack(chosen), [draw(n % len(sets)) for n in range(tasks)], split.one_domain
    )


def _as_hard(shape: TaskShape, classes: int) -> TaskShape:
    """With fewer classes than the test has ways, tasks take them all and have fewer shots."""
    ways, shots = shape.ways, shape.shots
    if isinstance(ways, int) or isinstance(shots, int) or classes >= ways.most:
        return shape
    most = max(shots.least, round(shots.most * classes / ways.most / 2))
    return replace(shape, ways=classes, shots=Span(shots.least, most))
