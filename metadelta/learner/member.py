"""What a worker leaves behind."""

from dataclasses import dataclass, replace

from torch import Tensor

from ..config import Training, View, WorkerConfig
from ..encoders import Encoder


@dataclass(frozen=True, eq=False)
class Member:
    """An encoder, with the views that it is shown and what is done to its features."""

    config: WorkerConfig
    encoder: Encoder
    views: tuple[View, ...]
    whitening: tuple[Tensor, ...] = ()
    adapts: bool = False  # To each task's support set.

    def with_tail(self, settings: Training) -> "Member":
        """A member on the same frozen network, with a copy of its last stages as one more block."""
        encoder = self.encoder.with_tail(settings)
        training = replace(self.config.training, stages=settings.stages)
        config = replace(self.config, blocks=encoder.blocks, training=training)
        return replace(self, config=config, encoder=encoder)
