"""A learner fits a task's support set and gives a predictor for its queries."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from ..config import DecoderConfig, Precision
from ..data.batches import Batch
from ..data.pixels import to_uint8
from ..decoders import build_decoder
from ..ensemble import Ensemble
from ..features import Features
from ..training.adaptation import adapt
from .embedder import Embedder, Engine, blamed_on
from .member import Member


@dataclass(frozen=True, eq=False)
class Learner:
    """What meta-training yields: encoders, the way to combine them, and a decoder.

    It never changes. `on`, `without` and `dataclasses.replace` give new learners, and nothing
    passes from one task to the next but the features of images already seen.

    >>> import torch
    >>> from metadelta.config import View, WorkerConfig
    >>> from metadelta.encoders import build_encoder
    >>> worker = WorkerConfig("strokes")
    >>> member = Member(worker, build_encoder(worker), (View(32),))
    >>> learner = Learner.fused({"strokes": member}, DecoderConfig("ridge"))
    >>> images = torch.rand(5, 3, 32, 32)
    >>> learner.fit(images[:2], torch.tensor([0, 1])).predict(images[2:]).shape
    (3, 2)
    """

    members: Mapping[str, Member]  # Those that the ensemble names.
    ensemble: Ensemble
    decoder: DecoderConfig
    embedder: Embedder = field(default_factory=Embedder)

    def __post_init__(self) -> None:
        used = {name: self.members[name] for name in self.ensemble.shares}
        object.__setattr__(self, "members", used)

    @classmethod
    def fused(
        cls,
        members: Mapping[str, Member],
        decoder: DecoderConfig,
        shares: Mapping[str, float] | None = None,
    ) -> "Learner":
        """The members' features side by side, by these shares or else their own weights."""
        weights = {n: shares[n] if shares else m.config.weight for n, m in members.items()}
        return cls(members, Ensemble("fusion", weights), decoder)

    def on(
        self,
        devices: Sequence[str] = (),
        precision: Precision = "auto",
        cache_megabytes: int = 1024,
        engines: Sequence[Engine] = (),
    ) -> "Learner":
        """This learner on other devices, or on `engines` that embed in their place."""
        return replace(self, embedder=Embedder(devices, precision, cache_megabytes, engines))

    def with_members(self, members: Mapping[str, Member]) -> "Learner":
        """This learner with some members exchanged. The others keep their cached features."""
        return replace(self, members={**self.members, **members})

    def without(self, name: str) -> "Learner":
        """This learner less one member."""
        return replace(self, ensemble=self.ensemble.without(name))

    def blocks(self) -> list[tuple[str, str]]:
        """The member and the name of each block of the fused features."""
        return [(name, block) for name, m in self.members.items() for block in m.config.blocks]

    def input_shape(self, image_side: int) -> tuple[int, ...]:
        """The shape of one image, or of one vector."""
        return next(iter(self.members.values())).encoder.input_shape(image_side)

    def embed(self, images: Tensor, names: Iterable[str] | None = None) -> dict[str, Features]:
        """Each member's features, or the named ones', on the CPU.

        Images are (count, 3, side, side), uint8 or in [0, 1].
        """
        members = self.members if names is None else {name: self.members[name] for name in names}

        def on_cpu() -> dict[str, Features]:
            features = self.embedder(to_uint8(images), members)
            return {name: part.to("cpu") for name, part in features.items()}

        return self.embedder.retrying(on_cpu)

    def fit(self, images: Tensor, labels: Tensor) -> "Predictor":
        """Fit a support set, whose labels run from 0 to ways - 1."""
        return Predictor(self, Batch(to_uint8(images).cpu(), labels.cpu()))


class Predictor:
    """A learner that has been fitted on one support set. Its features stay on the device."""

    def __init__(self, learner: Learner, support: Batch) -> None:
        self._learner, self._embedder = learner, learner.embedder
        self._support, self._decoder = support, build_decoder(learner.decoder)
        self._embedder.retrying(self._fit)

    def predict(self, images: Tensor, balanced: bool = False) -> np.ndarray:
        """Return probabilities of shape (images, ways).

        Set `balanced` only if these images are known to hold the same number of each class.
        """

        def answer() -> Tensor:
            if self._device != self._embedder.device:  # The card that it was fitted on has failed.
                self._fit()
            query, ensemble = (
                self._embedder(to_uint8(images), self._members),
                self._learner.ensemble,
            )
            labels = self._support.labels
            return ensemble.predict(self._decoder, self._features, labels, query, balanced).cpu()

        return self._embedder.retrying(answer).numpy()

    def _fit(self) -> None:
        members = self._learner.members
        self._members = {n: self._adapted(n, m) if m.adapts else m for n, m in members.items()}
        self._features = self._embedder(self._support.images, self._members)
        self._device = self._embedder.device

    def _adapted(self, name: str, member: Member) -> Member:
        where = self._embedder.device, self._embedder.precision
        with blamed_on(name):
            encoder = self._embedder.resident(member.encoder)
            encoder = adapt(encoder, member.config, self._support, member.views[0], *where)
        return replace(member, encoder=encoder)
