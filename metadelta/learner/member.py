"""What a worker leaves behind."""

from dataclasses import dataclass, replace

from torch import Tensor

from ..config import Training, View, WorkerConfig
from ..encoders import Encoder
from ..encoders.tail import TUNED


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
        frozen = {name: weight for name, weight in self.config.blocks.items() if name != TUNED}
        blocks = frozen | {TUNED: settings.tuned_weight * sum(frozen.values())}
        encoder = Encoder(self.encoder.network, blocks).eval()
        encoder.tail = encoder.copy_of_last_stages(settings.stages)
        training = replace(self.config.training, stages=settings.stages)
        return replace(
            self, config=replace(self.config, blocks=blocks, training=training), encoder=encoder
        )
