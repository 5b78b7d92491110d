"""From labelled examples and a config to a model."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from ..budget.timer import Timer
from ..config import WorkerConfig
from ..data.batches import Batch
from ..data.io.chunks import read_all, read_chunks, read_together
from ..data.io.images import Picture
from ..encoders import build_encoder
from ..encoders.vectors import learn_scales
from ..ensemble import is_clear_gain
from ..errors import MetaDeltaError
from ..features import Features
from ..learner import Learner, Member, load_learner
from ..system.files import saved_learner
from .budget import within_budget
from .encoding import as_trained, new_learner, reading_shape
from .examples import UNLABELLED, Examples, Progress, embed_examples, read_for
from .head import Head, calibrated, fit_head
from .held_out import score_held_out
from .inputs import names_of
from .lifelong import trained_on_base
from .model import Model
from .settings import FitSettings, is_ready
from .tails import can_tune, has_enough_for_tails, without_tails
from .tuning import Tuner, adapted_by, suited_challengers

_EMBEDDING_SHARE = 0.6  # The part of a time budget for embedding, if an encoder must train too.
_SAMPLED_PICTURES = 12  # So many show whether the examples are drawings.
_CROSS_FITTING_FOLDS = 3
_ENOUGH_JUDGED = 1000  # Cross-fitting trains no further fold once so many examples are judged.
_FOLD_TIME_MARGIN = 1.3  # A fold starts only if this many times its expected time is left.


@dataclass
class Fitting:
    """One fit: choose the encoders, train them if asked, embed the images and fit the head."""

    settings: FitSettings
    pictures: list[Picture]
    labels: np.ndarray
    unlabelled: list[Picture]
    timer: Timer

    def __post_init__(self) -> None:
        self._config = self.settings.config
        self._classes, numbers = np.unique(self.labels, return_inverse=True)
        self._targets = torch.from_numpy(numbers)
        self._all_pictures = self.pictures + self.unlabelled
        self._shape = reading_shape(self._all_pictures, self.settings.image_size)
        self._tunes_tails = False

    def run(self, progress: Progress) -> Model:
        config, first = self._config, self._initial_learner()
        start = time.monotonic()
        learner = self._placed_and_base_trained(self._tuned(first), self._targets >= 0)
        training_seconds = time.monotonic() - start
        targets = torch.cat([self._targets, torch.full([len(self.unlabelled)], UNLABELLED)])
        names = names_of(self._all_pictures)
        chunks = read_for(learner, self._all_pictures, learner.input_shape(self._shape[-1]))
        examples = embed_examples(learner, chunks, targets, names, progress)
        if untrained := self._untrained_members(learner, first):
            head = self._cross_fitted_head(learner, untrained, examples, training_seconds)
            if frozen := self._without_idle_tails(learner, first, examples, head):
                (learner, examples), untrained = frozen, {}
        if untrained:
            examples = replace(examples, trained_on=targets != UNLABELLED)
        else:
            head = fit_head(examples, learner, self.timer)
        side = self._shape[-1]
        return Model(learner, side, self._classes, examples, head, config.lifelong, config.devices)

    def _placed_and_base_trained(self, learner: Learner, shown: Tensor) -> Learner:
        """The learner on its devices, and for lifelong learning trained on the base classes."""
        config = self._config
        learner = replace(learner, decoder=config.decoder)
        learner = learner.on(config.devices, config.precision, cache_megabytes=0)
        if not config.lifelong:
            return learner
        return trained_on_base(learner, self._read(shown), config, self.timer)

    def _untrained_members(self, learner: Learner, first: Learner) -> dict[str, Member]:
        """The members that have trained on the examples, each with the encoder that it began as."""
        members = {}
        for name, member in learner.members.items():
            initial_member = first.members.get(name)
            if initial_member and member.encoder is initial_member.encoder:
                continue
            if initial_member and initial_member.config == member.config:
                encoder = initial_member.encoder
            elif member.config.adaptation.always:  # It is a challenger, or has a new tail.
                encoder = build_encoder(member.config, self._config.seed)
            else:
                continue
            members[name] = replace(member, encoder=encoder)
        return members

    def _cross_fitted_head(
        self, learner: Learner, untrained: dict[str, Member], examples: Examples, training: float
    ) -> Head:
        """Judge each fold by encoders that train afresh without it, for `training` seconds."""
        judged, seconds = 0, training + sum(learner.embedder.seconds[name] for name in untrained)

        def reembed(held: Tensor, used: Tensor) -> Features | None:
            nonlocal judged
            if judged >= _ENOUGH_JUDGED or self.timer.left() < _FOLD_TIME_MARGIN * seconds:
                return None
            judged += int(held.sum())
            shown = ~held[: len(self.pictures)]
            timer = Timer.of(self.timer.left() / _FOLD_TIME_MARGIN)
            if self._tunes_tails:  # Their schedules are cut to the time that they are given.
                timer = Timer.of(training)
            tuner = self._tuner(lambda wanted: self._read(wanted & shown), timer)
            fold = tuner.adapt_members(Learner.fused(untrained, learner.decoder))
            fold = self._placed_and_base_trained(fold, shown)
            pictures = list(compress(self._all_pictures, used.tolist()))
            chunks = read_for(fold, pictures, learner.input_shape(self._shape[-1]))
            blanks = [""] * len(pictures)
            fresh = embed_examples(fold, chunks, examples.labels[used], blanks, lambda _: None)
            # The other members' features are as they were.
            new = iter(fresh.features.blocks)
            pairs = zip(learner.blocks(), examples.features[used].blocks, strict=True)
            blocks = [next(new) if name in untrained else old for (name, _), old in pairs]
            return Features(tuple(blocks), examples.features.weights)

        head = fit_head(replace(examples, trained_on=examples.labels >= 0), learner)
        return calibrated(
            head.decoder, examples, learner, self.timer, reembed, _CROSS_FITTING_FOLDS
        )

    def _without_idle_tails(
        self, learner: Learner, first: Learner, examples: Examples, head: Head
    ) -> tuple[Learner, Examples] | None:
        """The frozen learner and its features, unless tails did clearly better in the folds."""
        if not self._tunes_tails:
            return None
        examples = replace(examples, features=without_tails(learner, examples.features))
        members = {n: replace(first.members[n], views=m.views) for n, m in learner.members.items()}
        frozen = score_held_out(
            head.decoder, examples, Timer(math.inf), by_profiles=False, folds=_CROSS_FITTING_FOLDS
        )
        tuned_hits, frozen_hits = (
            (part.scores.argmax(1) == self._targets)[head.held_out.judged].double().numpy()
            for part in (head.held_out, frozen)
        )
        if is_clear_gain(tuned_hits, frozen_hits):
            return None
        return learner.with_members(members), examples

    def _tuner(self, read: Callable[[Tensor], Batch], timer: Timer) -> Tuner:
        side, count = self._shape[-1], len(self._all_pictures)
        return Tuner(self._config, self._targets, read, side, count, timer)

    def _read(self, wanted: Tensor) -> Batch:
        """The examples that a mask picks, all in memory at once, as training needs them."""
        pictures = [self.pictures[row] for row in torch.where(wanted)[0].tolist()]
        return Batch(read_together(pictures, self._shape), self._targets[wanted])

    def _initial_learner(self) -> Learner:
        config = self._config
        if self.settings.learner:
            learner = as_trained(load_learner(saved_learner(self.settings.learner), config.plugins))
            next(read_all(self.pictures[:1], learner.input_shape(self._shape[-1])))
        else:
            learner = new_learner(
                self._workers(), config, self._shape, bool(self.settings.image_size)
            )
            for member in learner.members.values():
                if member.config.inputs and not member.config.weights:
                    learn_scales(member.encoder, read_together(self._all_pictures, self._shape))
        if self.settings.adapt:
            learner = learner.with_members(
                {
                    n: replace(m, config=adapted_by(m.config, self.settings.adapt))
                    for n, m in learner.members.items()
                }
            )
        blocks = [list(member.config.blocks) for member in learner.members.values()]
        if config.lifelong and blocks != [["final"]]:
            raise MetaDeltaError("Lifelong learning needs one worker, with the one block 'final'.")
        return learner

    def _workers(self) -> dict[str, WorkerConfig]:
        """The workers that are pretrained or will be trained, or else the challengers."""
        workers = {
            name: worker
            for name, worker in self._config.active_workers(self._shape[-1]).items()
            if is_ready(worker)
        }
        if not workers and (self.settings.adapt or self._config.lifelong):
            workers = self._config.active_workers(self._shape[-1])
        if not (workers := workers or self._challengers()):
            raise MetaDeltaError("The config has no pretrained worker. Start from a saved learner.")
        return workers

    def _challengers(self, may_train: bool = True) -> dict[str, WorkerConfig]:
        """There are none for vectors, for a given learner or for lifelong learning."""
        if len(self._shape) == 1 or self.settings.learner or self._config.lifelong:
            return {}
        step = math.ceil(len(self.pictures) / _SAMPLED_PICTURES)
        sample = next(read_chunks(self.pictures[::step], self._shape)).pixels
        return suited_challengers(
            self._config, sample, self._targets.bincount().tolist(), may_train
        )

    def _may_tune_tails(self, learner: Learner) -> bool:
        is_own = not (self.settings.learner or self._config.lifelong)
        able = any(map(can_tune, learner.members.values()))
        return is_own and able and has_enough_for_tails(self._targets)

    def _tuned(self, learner: Learner) -> Learner:
        """The learner cut down to the time budget, and then adapted or joined by challengers."""
        adapts = any(member.config.adaptation.always for member in learner.members.values())
        timer, seconds = Timer.of(self.timer.left()), 0.0
        is_budgeted = math.isfinite(timer.left()) and len(self._shape) > 1
        # An encoder that has learnt all the examples leaves none on which to judge another.
        challengers = {} if adapts else self._challengers(is_budgeted)
        if is_budgeted:
            trains = adapts or any(worker.for_drawings for worker in challengers.values())
            share = _EMBEDDING_SHARE if trains else 1
            learner, seconds = within_budget(
                learner, self._config, self._all_pictures, self._shape, timer, share
            )
            timer.reserve(seconds)
        tuner = self._tuner(self._read, timer)
        if challengers:
            return tuner.with_challengers(learner, challengers, seconds / len(self._all_pictures))
        if is_budgeted and not adapts and self._may_tune_tails(learner):
            self._tunes_tails = True
            folds = math.ceil(_CROSS_FITTING_FOLDS * min(1, _ENOUGH_JUDGED / len(self.pictures)))
            return tuner.with_tails(learner, folds)
        adapted = tuner.adapt_members(learner) if adapts else learner
        for name, member in learner.members.items():
            is_random = not (
                self.settings.learner or member.config.pretrained or member.config.weights
            )
            if (
                is_random
                and not self._config.lifelong
                and adapted.members[name].encoder is member.encoder
            ):
                raise MetaDeltaError(
                    f"{name} starts from random weights, and could not be trained. It needs more "
                    f"time, or {member.config.adaptation.min_shots} or more images a class."
                )
        return adapted
