"""What a worker leaves behind."""

from dataclasses import dataclass

from torch import Tensor

from ..config import View, WorkerConfig
from ..encoders import Encoder


@dataclass(frozen=True, eq=False)
class Member:
    """An encoder, with the views that it is shown and what is done to its features."""

    config: WorkerConfig
    encoder: Encoder
    views: tuple[View, ...]
    whitening: tuple[Tensor, ...] = ()
    adapts: bool = False  # To each task's support set.
