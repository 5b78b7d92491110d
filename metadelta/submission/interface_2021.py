"""The classes that the 2021 harness looks for. Its tensors are read through NumPy alone."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.pixels import to_uint8
from ..data.pool import LabelledImages
from ..runtime.meta_tester import MetaTester
from .entry import SavedLearner, meta_train

# The harness's TensorFlow would take all of every card's memory at its first operation.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

# Each pipeline counts its classes from 0.
_PIPELINE_OFFSET = 1_000_000


class MyMetaLearner:
    def __init__(self, nbr_classes: int | None = None) -> None:
        pass

    def meta_fit(self, generator: Any) -> "MyLearner":
        """Both pipelines' classes are pooled, and the controller holds out its own."""
        return MyLearner(meta_train(_lots(generator), getattr(generator, "logger", None)))


class MyLearner(SavedLearner):
    def fit(self, dataset_train: Iterable[Any]) -> "MyPredictor":
        images, labels = _columns(dataset_train)
        return MyPredictor(self.tester, _pixels(images), torch.from_numpy(labels).long())


@dataclass
class MyPredictor:
    tester: MetaTester
    support: Tensor
    labels: Tensor

    def predict(self, dataset_test: Iterable[Any]) -> np.ndarray:
        (images,) = _columns(dataset_test)
        return self.tester.answer(self.support, self.labels, _pixels(images))


def _lots(generator: Any) -> Iterator[LabelledImages]:
    for episodes in zip(generator.meta_train_pipeline, generator.meta_valid_pipeline, strict=False):
        for pipeline, (episode, _) in enumerate(episodes):
            images, _, class_ids = _columns([episode[:3], episode[3:]])
            class_ids = torch.from_numpy(class_ids).long() + pipeline * _PIPELINE_OFFSET
            yield LabelledImages("meta-train", _pixels(images), class_ids)


def _columns(batches: Iterable[Any]) -> list[Any]:
    return [
        np.concatenate([np.asarray(part) for part in column])
        for column in zip(*batches, strict=True)
    ]


def _pixels(images: np.ndarray) -> Tensor:
    """From NHWC in [-1, 1]."""
    return to_uint8((torch.from_numpy(images).permute(0, 3, 1, 2) + 1) / 2)
