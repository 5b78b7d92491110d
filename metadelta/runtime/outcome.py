"""What a worker has made so far. The controller holds it, so it outlasts the worker."""

from dataclasses import dataclass, replace

from torch import Tensor

from ..encoders.encoder import Encoder
from ..encoders.tail import TUNED
from ..ensemble import Form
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

    def in_form(self, form: Form, name: str) -> tuple[Member, Features | None]:
        """The member and its features in this form. `name` is the worker's."""
        member, features = self.member, self.features
        if name in form.tuned and features and self.with_tail and self.tail_features:
            weight = form.tuned[name] * member.config.training.tuned_weight
            member = _reweighted(self.with_tail, form.tuned[name])
            features = Features.fuse([features, self.tail_features], [1, weight])
        if form.whitened and features and self.whitening:
            matrices = self.whitening[: len(features.blocks)]
            return replace(member, whitening=matrices), whiten(features, matrices)
        return member, features


def _reweighted(member: Member, emphasis: float) -> Member:
    blocks = member.config.blocks | {TUNED: emphasis * member.config.blocks[TUNED]}
    encoder = Encoder(member.encoder.network, blocks).eval()
    encoder.tail = member.encoder.tail
    return replace(member, config=replace(member.config, blocks=blocks), encoder=encoder)
