"""Running a 2021 submission in our harness, on NumPy arrays in place of TensorFlow's."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .generators import Task


def as_2022(model: Any) -> SimpleNamespace:
    """Put the 2022 interface in front of a `model.py` that has the 2021 one."""
    return SimpleNamespace(
        MyMetaLearner=partial(_MetaLearner, model), MyLearner=lambda: _Learner(model.MyLearner())
    )


@dataclass
class _MetaLearner:
    model: Any
    train_classes: int
    total_classes: int
    logger: Any

    def meta_fit(self, train: Callable[[int], Iterator[Task]], valid: object) -> Any:
        # As in 2021, the two pipelines have no class in common.
        generator = SimpleNamespace(
            meta_train_pipeline=_episodes(train(sys.maxsize), for_validation=False),
            meta_valid_pipeline=_episodes(train(sys.maxsize), for_validation=True),
            logger=self.logger,
        )
        return self.model.MyMetaLearner().meta_fit(generator)


@dataclass
class _Learner:
    learner: Any

    def attach_logger(self, logger: Any) -> None:
        if hasattr(self.learner, "attach_logger"):
            self.learner.attach_logger(logger)

    def load(self, path: str) -> None:
        self.learner.load(path)

    def fit(self, support: tuple[Tensor, Tensor, Tensor, int, int]) -> SimpleNamespace:
        predictor = self.learner.fit([(_nhwc(support[0]), support[1].numpy())])
        return SimpleNamespace(predict=lambda images: predictor.predict([(_nhwc(images),)]))


def _episodes(tasks: Iterator[Task], for_validation: bool) -> Iterator[Any]:
    ids: dict[tuple[str, int], int] = {}
    for task in tasks:
        if not (kept := [c for c in task.original_class_idx if (c % 2 == 1) == for_validation]):
            continue
        episode: list[np.ndarray] = []
        for images, _, classes in (task.support_set, task.query_set):
            rows = torch.isin(classes, torch.tensor(kept))
            own = classes[rows].tolist()
            class_ids = [ids.setdefault((task.dataset, c), len(ids)) for c in own]
            episode += [
                _nhwc(images[rows]),
                np.array([kept.index(c) for c in own]),
                np.array(class_ids),
            ]
        yield tuple(episode), 0


def _nhwc(images: Tensor) -> np.ndarray:
    return (images.permute(0, 2, 3, 1) * 2 - 1).numpy()
