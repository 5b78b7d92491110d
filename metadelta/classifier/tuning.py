"""Training encoders on the examples themselves, and judging whether that helps."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..budget.allowances import MARGIN
from ..budget.timer import Timer
from ..config import Adaptation, Config, WorkerConfig
from ..data.batches import Batch
from ..data.pixels import to_floats
from ..decoders.kernel import ridge
from ..encoders import build_encoder
from ..encoders.strokes import are_drawings
from ..ensemble import is_clear_gain
from ..errors import MetaDeltaError
from ..features import Features
from ..learner import Learner, Member
from ..system.devices import first_device
from ..training.adaptation import adapt
from .budget import seconds_per_image
from .examples import embed
from .tails import can_tune, training_seconds, with_untrained_tail

_MAX_JUDGED, _MAX_JUDGED_CLASSES = 600, 200
_MAX_TRAINED = 6000  # The few steps of a challenger or a tail would not reach more examples.
_MIN_SECONDS = 2.0  # Less training than this is not worth starting.


def adapted_by(worker: WorkerConfig, objective: str) -> WorkerConfig:
    """The worker, set to train on the examples until their accuracy stalls (Scott et al. 2018)."""
    if worker.encoder == "standardised":
        raise MetaDeltaError(
            "Plain vectors have no encoder to adapt. Train one with 'metadelta pretrain --model "
            "perceptron', and give it as the learner."
        )
    stages, rate = worker.training.stages, worker.training.learning_rate
    if worker.training.tuned_weight:
        # Those settings are for a copy beside the frozen stages. Tuning in place must be gentler.
        stages, rate = math.ceil((stages or 2) / 2), rate / 4
    adaptation = Adaptation(
        steps=500,
        always=True,
        objective=objective,
        layers="all",
        stages=stages,
        learning_rate=rate,
        images=128,
        augmentation=None,
        min_shots=1 if objective == "classes" else 2,  # The others need two images of a class.
        patience=30,
    )
    return replace(worker, adaptation=adaptation)


def suited_challengers(
    config: Config, sample: Tensor, shots: list[int], may_train: bool
) -> dict[str, WorkerConfig]:
    """With no time to train, only those for drawings are left, and they stay as they are."""
    drawn = len(sample) and are_drawings(to_floats(sample))
    return {
        name: replace(worker, adaptation=replace(worker.adaptation, always=may_train))
        for name, worker in config.challengers.items()
        if worker.takes(sample.shape[-1])
        and worker.adaptation.suits(shots)
        and (drawn if worker.for_drawings else may_train)
    }


@dataclass(frozen=True)
class _SplitFeatures:
    """An ensemble's features of some examples, and of others that are held out."""

    shown: Features
    held_out: Features
    weight: float

    def joined(self, other: "_SplitFeatures") -> "_SplitFeatures":
        weights = [self.weight, other.weight]
        return _SplitFeatures(
            Features.fuse([self.shown, other.shown], weights),
            Features.fuse([self.held_out, other.held_out], weights),
            sum(weights),
        )


@dataclass
class Tuner:
    """Trains encoders on one fit's examples, within the timer's deadline."""

    config: Config
    labels: Tensor
    read: Callable[[Tensor], Batch]  # The examples that a mask picks.
    side: int
    images: int  # To be embedded afterwards, the unlabelled ones included.
    timer: Timer  # Its deadline leaves time for the learner's own members to embed them.

    def adapt_members(self, learner: Learner) -> Learner:
        """Train the members whose adaptation is set to `always`, sharing the time equally."""
        members, examples = dict(learner.members), self.read(self.labels >= 0)
        waiting = [name for name, member in members.items() if member.config.adaptation.always]
        while waiting:
            seconds, name = self.timer.left() / len(waiting), waiting.pop()
            members[name] = self._trained(members[name], examples, seconds)
        return Learner.fused(members, learner.decoder, learner.ensemble.shares)

    def with_tails(self, learner: Learner, folds: int) -> Learner:
        """Tune the tails for which there is time, and leave enough to do so again for each fold."""
        able = {name: member for name, member in learner.members.items() if can_tune(member)}
        costs = {name: self._seconds_per_image(member) for name, member in able.items()}
        shares = training_seconds(able, costs, self.images, folds, self.timer.left() / MARGIN)
        if not shares:
            return learner
        examples = self._most_examples()
        untrained = {name: with_untrained_tail(able[name], len(examples.labels)) for name in shares}
        return learner.with_members(
            {name: self._trained(m, examples, shares[name]) for name, m in untrained.items()}
        )

    def with_challengers(
        self, learner: Learner, challengers: Mapping[str, WorkerConfig], seconds_each: float
    ) -> Learner:
        """Add each one that helps on held-out examples, trained again on all of them.

        One that is made for drawings is added unless it clearly harms, so it is also added when
        nothing can be held out. The learner embeds an image in `seconds_each`.
        """
        members, shares = dict(learner.members), dict(learner.ensemble.shares)
        judged = sum(len(part.labels) for part in self._split) if self._held_out.any() else 0
        can_judge = judged and self.timer.left() > judged * seconds_each + 3 * _MIN_SECONDS
        incumbent = self._features_by(learner) if can_judge else None
        for name, worker in challengers.items():
            right = self._hits(incumbent) if incumbent else np.ones(0)
            # It is not tried if even perfect answers would be no clear gain.
            if not (worker.for_drawings or is_clear_gain(np.ones_like(right), right)):
                continue
            if not (member := self._untrained(name, worker)):
                continue
            embedding = self._seconds_per_image(member)
            seconds = self.timer.left() - embedding * (self.images + judged)
            seconds /= 2 if incumbent else 1
            if seconds < _MIN_SECONDS:
                continue
            if incumbent:
                tried = {name: self._trained(member, self._split[0], seconds)}
                both = incumbent.joined(self._features_by(Learner.fused(tried, learner.decoder)))
                if not self._is_worth_adding(worker, incumbent, both):
                    continue
                incumbent = both
            members[name] = self._trained(member, self._most_examples(), seconds)
            shares[name] = worker.weight
            self.timer.reserve(embedding * self.images)
        return Learner.fused(members, learner.decoder, shares)

    def _seconds_per_image(self, member: Member) -> float:
        return sum(seconds_per_image(member, v, self.side, self.config) for v in member.views)

    def _most_examples(self) -> Batch:
        return self.read(self._positions < max(1, _MAX_TRAINED // len(self.labels.bincount())))

    def _is_worth_adding(
        self, worker: WorkerConfig, without: _SplitFeatures, both: _SplitFeatures
    ) -> bool:
        before, after = self._hits(without), self._hits(both)
        return (
            not is_clear_gain(before, after)
            if worker.for_drawings
            else is_clear_gain(after, before)
        )

    @cached_property
    def _positions(self) -> Tensor:
        """Each example's position within its class."""
        order, counts = self.labels.argsort(stable=True), self.labels.bincount()
        positions = torch.empty_like(self.labels)
        positions[order] = torch.cat([torch.arange(count) for count in counts.tolist()])
        return positions

    @cached_property
    def _judged(self) -> Tensor:
        """A mask of the examples on which challengers are tried."""
        classes = min(len(self.labels.bincount()), _MAX_JUDGED_CLASSES)
        return (self.labels < classes) & (self._positions < _MAX_JUDGED // classes)

    @property
    def _held_out(self) -> Tensor:
        """Every third image of a class, from the second on."""
        return self._judged & (self._positions % 3 == 1)

    @cached_property
    def _split(self) -> tuple[Batch, Batch]:
        return self.read(self._judged & ~self._held_out), self.read(self._held_out)

    def _features_by(self, learner: Learner) -> _SplitFeatures:
        learner = learner.on(self.config.devices, self.config.precision, cache_megabytes=0)
        shown, held_out = (embed(learner, part.images) for part in self._split)
        return _SplitFeatures(shown, held_out, sum(learner.ensemble.shares.values()))

    def _hits(self, trial: _SplitFeatures) -> np.ndarray:
        """1 for each held-out example that ridge regression gets right, and else 0."""
        shown, held_out = self._split
        guesses = ridge(trial.shown, shown.labels, trial.held_out).argmax(1)
        return (guesses == held_out.labels).double().numpy()

    def _untrained(self, name: str, worker: WorkerConfig) -> Member | None:
        try:
            return Member(worker, build_encoder(worker, self.config.seed), worker.levels[0])
        except MetaDeltaError as error:  # Such as a failed download. The fit can do without it.
            warnings.warn(f"The challenger {name} is not tried. {error}", stacklevel=2)
            return None

    def _trained(self, member: Member, examples: Batch, seconds: float) -> Member:
        if not member.config.adaptation.always:
            return member
        where = torch.device(first_device(self.config.devices)), self.config.precision
        encoder = adapt(member.encoder, member.config, examples, member.views[0], *where, seconds)
        return replace(member, encoder=encoder.cpu())
