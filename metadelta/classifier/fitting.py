"""From labelled examples and a config to a model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..config import Config, WorkerConfig
from ..data.chunks import read_all
from ..data.images import Picture
from ..data.pool import Batch
from ..encoders.vectors import learn_scales
from ..errors import MetaDeltaError
from ..files import saved_learner
from ..learner import Learner, load_learner
from ..runtime.timer import Timer
from .encoding import as_trained, new_learner, reading_shape, within_budget
from .examples import UNLABELLED, Progress, embed_examples
from .head import fit_head
from .inputs import name_of
from .lifelong import train_on_base
from .model import Model
from .tuning import Tuner, adapted_by, suited_challengers

_EMBEDDING_SHARE = 0.6  # Of a time budget, when some encoder is sure to be trained first.


@dataclass
class Fitting:
    config: Config
    pictures: list[Picture]
    labels: np.ndarray
    unlabelled: list[Picture]
    timer: Timer
    learner: Path | None = None
    image_size: int | None = None
    adapt: str | None = None

    def __post_init__(self) -> None:
        self._classes, numbers = np.unique(self.labels, return_inverse=True)
        self._targets = torch.from_numpy(numbers)
        self._everything = self.pictures + self.unlabelled
        self._shape = reading_shape(self._everything, self.image_size)

    def run(self, progress: Progress) -> Model:
        config, learner = self.config, self._trained(self._first_learner())
        learner.decoder = config.decoder
        learner.place(config.devices, config.precision, cache_megabytes=0)
        if config.lifelong:
            train_on_base(learner, self._examples, config, self.timer)
        targets = torch.cat([self._targets, torch.full([len(self.unlabelled)], UNLABELLED)])
        names = [name_of(picture, number) for number, picture in enumerate(self._everything)]
        chunks = read_all(self._everything, learner.input_shape(self._shape[-1]))
        examples = embed_examples(learner, chunks, targets, names, progress)
        head = fit_head(examples, learner)
        return Model(learner, self._shape[-1], self._classes, examples, head, config.lifelong)

    @cached_property
    def _examples(self) -> Batch:
        """Only training needs all the pixels at once."""
        return Batch(self._read(self.pictures), self._targets)

    def _read(self, pictures: list[Picture]) -> Tensor:
        return torch.cat(list(read_all(pictures, self._shape)))

    def _first_learner(self) -> Learner:
        config = self.config
        if self.learner:
            learner = as_trained(load_learner(saved_learner(self.learner), config.plugins))
            next(read_all(self.pictures[:1], learner.input_shape(self._shape[-1])))
        else:
            learner = new_learner(self._workers(), config, self._shape, bool(self.image_size))
            for member in learner.members.values():
                if member.config.inputs and not member.config.weights:
                    learn_scales(member.encoder, self._read(self._everything))
        if self.adapt:
            for name, member in learner.members.items():
                learner.members[name] = replace(
                    member, config=adapted_by(member.config, self.adapt)
                )
        blocks = [list(member.config.blocks) for member in learner.members.values()]
        if config.lifelong and blocks != [["final"]]:
            raise MetaDeltaError("Lifelong learning needs one worker, with the one block 'final'.")
        return learner

    def _workers(self) -> dict[str, WorkerConfig]:
        """Those that are pretrained or will adapt; with none such, the challengers."""
        workers = {
            name: worker
            for name, worker in self.config.active_workers(self._shape[-1]).items()
            if worker.pretrained or worker.adaptation.always
        }
        if not (workers := workers or self._challengers()):
            raise MetaDeltaError("The config has no pretrained worker. Start from a saved learner.")
        return workers

    def _challengers(self) -> dict[str, WorkerConfig]:
        if len(self._shape) == 1 or not self.config.challengers:
            return {}
        return suited_challengers(self.config, self._examples.images)

    def _trained(self, learner: Learner) -> Learner:
        adapts = any(member.config.adaptation.always for member in learner.members.values())
        timer, challengers = Timer.of(self.timer.left()), {}
        if math.isfinite(timer.left()) and len(self._shape) > 1:
            challengers = {n: w for n, w in self._challengers().items() if n not in learner.members}
            trains = adapts or any(worker.for_drawings for worker in challengers.values())
            share = Timer.of(timer.left() * (_EMBEDDING_SHARE if trains else 1))
            learner, seconds = within_budget(
                learner, self.config, self._everything, self._shape, share
            )
            timer.reserve(seconds)
        if not (adapts or challengers):
            return learner
        tuner = Tuner(self.config, self._examples, len(self._everything), timer)
        learner = tuner.adapt_members(learner)
        # An encoder that has learnt all the examples leaves none on which to judge another.
        return learner if adapts else tuner.with_challengers(learner, challengers)
