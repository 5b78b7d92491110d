"""What a worker has made so far. The controller holds it, so it outlasts the worker."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..features import Features
from ..learner import Member
from ..training.whitening import whiten


@dataclass
class Outcome:
    """Features are those of the validation images, before any whitening."""

    member: Member  # Training in place changes its weights.
    batches: int = 0  # The best weights were trained on so many.
    features: Features | None = None
    first_features: Features | None = None  # From before any training.
    with_tail: Member | None = None  # The member, with a tuned tail beside its frozen stages.
    tail_features: Features | None = None
    whitening: tuple[Tensor, ...] = ()  # A matrix for each block, the tail's last.

    @property
    def is_tuned(self) -> bool:
        return bool(self.with_tail and self.tail_features)

    def form(self, whitened: bool, tuned: bool) -> tuple[Member, Features | None]:
        """The member and its features, with or without its whitening and its tail."""
        member, features = self.member, self.features
        if tuned and features and self.with_tail and self.tail_features:
            member, weight = self.with_tail, member.config.training.tuned_weight
            features = Features.fuse([features, self.tail_features], [1, weight])
        if whitened and features and self.whitening:
            # A worker that was lost may have left its tail with no matrix.
            unchanged = [torch.empty(0, width) for width in features.widths[len(self.whitening) :]]
            matrices = (*self.whitening, *unchanged)[: len(features.blocks)]
            return replace(member, whitening=matrices), whiten(features, matrices)
        return member, features
