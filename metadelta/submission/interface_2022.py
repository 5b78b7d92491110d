"""The classes that the 2022 harness, and ours, look for in a submission's `model.py`."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.pixels import to_uint8
from ..data.pool import LabelledImages
from ..runtime.meta_tester import MetaTester
from .entry import SavedLearner, meta_train


class MyMetaLearner:
    resumes = True

    def __init__(self, train_classes: int, total_classes: int, logger: Any) -> None:
        self._logger = logger

    def meta_fit(self, train: Callable[[int], Iterator[Any]], valid: object) -> "MyLearner":
        """Validation classes are held out of `train`: how many sets it has is not known earlier."""
        # One long iterator, since each call would start again from the same seed.
        return MyLearner(meta_train(map(_labelled, train(sys.maxsize)), self._logger))


class MyLearner(SavedLearner):
    def fit(self, support_set: tuple[Tensor, Tensor, Tensor, int, int]) -> "MyPredictor":
        images, labels, *_ = support_set
        return MyPredictor(self.tester, images, labels)


@dataclass
class MyPredictor:
    tester: MetaTester
    support: Tensor
    labels: Tensor

    def predict(self, query_set: Tensor) -> np.ndarray:
        return self.tester.answer(self.support, self.labels, query_set)


def _labelled(task: Any) -> LabelledImages:
    parts = task.support_set, task.query_set
    images = torch.cat([to_uint8(part[0]) for part in parts])
    return LabelledImages(task.dataset, images, torch.cat([part[2] for part in parts]))
