"""From labelled examples and a config to a model."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..budget.timer import Timer
from ..config import Config, WorkerConfig
from ..data.batches import Batch
from ..data.io.chunks import CHUNK, read_all, read_chunks, read_together
from ..data.io.images import Picture
from ..encoders.vectors import learn_scales
from ..errors import MetaDeltaError
from ..learner import Learner, load_learner
from ..system.files import saved_learner
from .budget import within_budget
from .encoding import as_trained, new_learner, reading_shape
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
        learner = replace(learner, decoder=config.decoder).on(
            config.devices, config.precision, cache_megabytes=0
        )
        if config.lifelong:
            train_on_base(learner, self._read(self._targets >= 0), config, self.timer)
        targets = torch.cat([self._targets, torch.full([len(self.unlabelled)], UNLABELLED)])
        names = [name_of(picture, number) for number, picture in enumerate(self._everything)]
        chunks = read_all(self._everything, learner.input_shape(self._shape[-1]))
        examples = embed_examples(learner, chunks, targets, names, progress)
        head = fit_head(examples, learner)
        return Model(learner, self._shape[-1], self._classes, examples, head, config.lifelong)

    def _read(self, wanted: Tensor) -> Batch:
        """Only training needs pixels in one piece."""
        pictures = [self.pictures[row] for row in torch.where(wanted)[0].tolist()]
        return Batch(read_together(pictures, self._shape), self._targets[wanted])

    def _first_learner(self) -> Learner:
        config = self.config
        if self.learner:
            learner = as_trained(load_learner(saved_learner(self.learner), config.plugins))
            next(read_all(self.pictures[:1], learner.input_shape(self._shape[-1])))
        else:
            learner = new_learner(self._workers(), config, self._shape, bool(self.image_size))
            for member in learner.members.values():
                if member.config.inputs and not member.config.weights:
                    learn_scales(member.encoder, read_together(self._everything, self._shape))
        if self.adapt:
            learner = learner.with_members(
                {
                    n: replace(m, config=adapted_by(m.config, self.adapt))
                    for n, m in learner.members.items()
                }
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
        """A given learner, and the lifelong method, say for themselves which encoders there are."""
        if len(self._shape) == 1 or self.learner or self.config.lifelong:
            return {}
        sample = self.pictures[:: math.ceil(len(self.pictures) / CHUNK)]
        return suited_challengers(self.config, next(read_chunks(sample, self._shape)).pixels)

    def _trained(self, learner: Learner) -> Learner:
        adapts = any(member.config.adaptation.always for member in learner.members.values())
        timer, challengers, seconds = Timer.of(self.timer.left()), {}, 0.0
        if math.isfinite(timer.left()) and len(self._shape) > 1:
            # An encoder that has learnt all the examples leaves none on which to judge another.
            challengers = {} if adapts else self._challengers()
            trains = adapts or any(worker.for_drawings for worker in challengers.values())
            share = _EMBEDDING_SHARE if trains else 1
            learner, seconds = within_budget(
                learner, self.config, self._everything, self._shape, timer, share
            )
            timer.reserve(seconds)
        count = len(self._everything)
        tuner = Tuner(self.config, self._targets, self._read, self._shape[-1], count, timer)
        if challengers:
            return tuner.with_challengers(learner, challengers, seconds / count)
        adapted = tuner.adapt_members(learner) if adapts else learner
        for name, member in learner.members.items():
            is_random = not (self.learner or member.config.pretrained or member.config.weights)
            if is_random and adapted.members[name].encoder is member.encoder:
                raise MetaDeltaError(
                    f"{name} starts from random weights, and could not be trained. It needs more "
                    f"time, or {member.config.adaptation.min_shots} or more images a class."
                )
        return adapted
