"""Training encoders on the examples themselves, and judging whether that helps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..config import Adaptation, Config, WorkerConfig
from ..data.pixels import to_floats
from ..data.pool import Batch
from ..decoders.kernel import ridge
from ..devices import find_devices
from ..encoders import FrozenEncoder, build_encoder
from ..encoders.strokes import are_drawings
from ..ensemble import Ensemble
from ..features import Features
from ..learner import Learner, Member
from ..runtime.stopwatch import time_embedding
from ..runtime.timer import Timer
from ..training.adaptation import adapt
from .examples import embed

_MOST_JUDGED = 600
_SAMPLED = 64
_FEWEST_SECONDS = 2.0  # Less training than this is not worth starting.
_MARGIN = 1.3


def adapted_by(worker: WorkerConfig, objective: str) -> WorkerConfig:
    """Adapted Deep Embeddings: what trained before trains on, until support accuracy stalls."""
    adaptation = Adaptation(
        steps=500,
        always=True,
        objective=objective,
        layers="all",
        stages=worker.training.stages,
        learning_rate=worker.training.learning_rate,
        images=128,
        augmentation=None,
        min_shots=1 if objective == "classes" else 2,  # The others need pairs.
        patience=30,
    )
    return replace(worker, adaptation=adaptation)


def suited_challengers(config: Config, sample: Tensor) -> dict[str, WorkerConfig]:
    drawn = are_drawings(to_floats(sample[:: math.ceil(len(sample) / _SAMPLED)]))
    return {
        name: replace(worker, adaptation=replace(worker.adaptation, always=True))
        for name, worker in config.challengers.items()
        if worker.takes(sample.shape[-1]) and (drawn or not worker.for_drawings)
    }


@dataclass
class Tuner:
    config: Config
    examples: Batch
    images: int  # To be embedded afterwards, the unlabelled ones included.
    timer: Timer  # Its deadline leaves time for the learner's own members to embed them.

    def adapt_members(self, learner: Learner) -> Learner:
        """Adapt those whose settings say that they always do."""
        names = [
            name for name, member in learner.members.items() if member.config.adaptation.always
        ]
        members = dict(learner.members)
        for left, name in zip(range(len(names), 0, -1), names, strict=True):
            members[name] = self._trained(members[name], self.examples, self.timer.left() / left)
        return self._learner(members, learner.ensemble.shares)

    def with_challengers(
        self, learner: Learner, challengers: Mapping[str, WorkerConfig]
    ) -> Learner:
        """Add each one that helps on held-out examples, trained again on all of them.

        One that is made for these images is added unless it clearly harms, and so even when one
        image a class leaves nothing to hold out.
        """
        shown, held_out = self._split()
        for name, worker in challengers.items():
            known = self._features(learner, shown, held_out) if len(held_out.labels) else None
            errors = int((~_right(*known, shown, held_out)).sum()) if known else 0
            if not (worker.for_drawings or _is_clear(wins=errors, losses=0)):
                continue
            member = Member(worker, build_encoder(worker, self.config.seed), worker.levels[0])
            embedding = self._embedding_seconds(member)
            seconds = self.timer.left() - embedding * (self.images + _MOST_JUDGED * bool(known))
            if (seconds := seconds / (2 if known else 1)) < _FEWEST_SECONDS:
                continue
            shares = learner.ensemble.shares
            if known:
                trial = self._learner({name: self._trained(member, shown, seconds)}, {name: 1})
                weights = [sum(shares.values()), worker.weight]
                both = zip(known, self._features(trial, shown, held_out), strict=True)
                fused = [Features.fuse(pair, weights) for pair in both]
                before, after = (_right(a, b, shown, held_out) for a, b in (known, fused))
                wins, losses = int((after & ~before).sum()), int((before & ~after).sum())
                if _is_clear(losses, wins) if worker.for_drawings else not _is_clear(wins, losses):
                    continue
            member = self._trained(member, self.examples, seconds)
            learner = self._learner(
                learner.members | {name: member}, shares | {name: worker.weight}
            )
            self.timer.reserve(embedding * self.images)
        return learner

    def _split(self) -> tuple[Batch, Batch]:
        """Every third image of a class is held out, from the second on."""
        labels = self.examples.labels
        order, counts = labels.argsort(stable=True), labels.bincount()
        position = torch.empty_like(labels)
        position[order] = torch.arange(len(labels)) - (counts.cumsum(0) - counts)[labels[order]]
        used = position < _MOST_JUDGED // len(counts)
        return self.examples[used & (position % 3 != 1)], self.examples[used & (position % 3 == 1)]

    def _features(
        self, learner: Learner, shown: Batch, held_out: Batch
    ) -> tuple[Features, Features]:
        support, query = (embed(learner, part.images) for part in (shown, held_out))
        return support, query

    def _trained(self, member: Member, examples: Batch, seconds: float) -> Member:
        where = torch.device(find_devices(self.config.devices)[0]), self.config.precision
        encoder = adapt(member.encoder, member.config, examples, member.views[0], *where, seconds)
        return replace(member, encoder=encoder.cpu())

    def _embedding_seconds(self, member: Member) -> float:
        device, side = find_devices(self.config.devices)[0], self.examples.images.shape[-1]
        frozen = FrozenEncoder(member.encoder, device, self.config.precision)
        return sum(time_embedding(frozen, side, view) for view in member.views) * _MARGIN

    def _learner(self, members: Mapping[str, Member], shares: dict[str, float]) -> Learner:
        learner = Learner(members, Ensemble("fusion", shares), self.config.decoder)
        return learner.place(self.config.devices, self.config.precision)


def _right(support: Features, query: Features, shown: Batch, held_out: Batch) -> Tensor:
    return ridge(support, shown.labels, query).argmax(1) == held_out.labels


def _is_clear(wins: int, losses: int) -> bool:
    """A sign test, at two standard deviations."""
    return wins - losses > 2 * math.sqrt(wins + losses)
