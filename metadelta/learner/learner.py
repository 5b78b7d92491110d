"""A learner fits a task's support set and gives a predictor for its queries."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..config import DecoderConfig, Precision
from ..data.batches import Batch
from ..data.pixels import to_uint8
from ..decoders import build_decoder
from ..devices import compute_threads, find_devices
from ..encoders import FrozenEncoder
from ..ensemble import Ensemble
from ..features import Features
from ..training.adaptation import adapt
from ..training.whitening import whiten
from .embedder import Embedder, Engine, checked_features, local_engine
from .member import Member


class Learner:
    """Nothing passes from one task to the next but the features of images already seen."""

    def __init__(
        self, members: Mapping[str, Member], ensemble: Ensemble, decoder: DecoderConfig
    ) -> None:
        self.members = {name: members[name] for name in ensemble.shares}
        self.ensemble, self.decoder = ensemble, decoder
        self.place()

    @classmethod
    def fused(
        cls,
        members: Mapping[str, Member],
        decoder: DecoderConfig,
        shares: Mapping[str, float] | None = None,
    ) -> "Learner":
        """The members' features side by side, by these shares or else their own weights."""
        weights = {
            n: shares[n] if shares else member.config.weight for n, member in members.items()
        }
        return cls(members, Ensemble("fusion", weights), decoder)

    def place(
        self,
        devices: Sequence[str] = (),
        precision: Precision = "auto",
        cache_megabytes: int = 1024,
        engines: Sequence[Engine] = (),
    ) -> "Learner":
        """Say where to compute. `engines` embed in place of this machine's devices."""
        devices = find_devices(devices)
        torch.set_num_threads(compute_threads())
        engines = engines or [local_engine(self.members, device, precision) for device in devices]
        self.device, self.precision = torch.device(devices[0]), precision
        self.embedder = Embedder(self.members, engines, cache_megabytes * 2**20)
        return self

    def input_shape(self, image_side: int) -> tuple[int, ...]:
        """Of one image, or of one vector."""
        return next(iter(self.members.values())).encoder.input_shape(image_side)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy takes no threads, devices or cache along."""
        return Learner, (self.members, self.ensemble, self.decoder)

    def fit(self, images: Tensor, labels: Tensor) -> "Predictor":
        """Images are (count, 3, side, side), uint8 or in [0, 1]. Labels run from 0 to ways - 1."""
        return Predictor(self, to_uint8(images), labels)


class Predictor:
    def __init__(self, learner: Learner, images: Tensor, labels: Tensor) -> None:
        self._learner, self._ensemble = learner, learner.ensemble
        self._labels, self._decoder = labels.to(learner.device), build_decoder(learner.decoder)
        self._members = {name: learner.members[name] for name in self._ensemble.shares}
        self._adapted = {
            name: self._adapt(member, Batch(images, labels))
            for name, member in self._members.items()
            if member.adapts
        }
        self._support = self._embed(images)

    def predict(self, images: Tensor, balanced: bool = False) -> np.ndarray:
        """Return probabilities of shape (images, ways).

        Set `balanced` only if these images are known to hold the same number of each class.
        """
        query = self._embed(to_uint8(images))
        answer = self._ensemble.predict(self._decoder, self._support, self._labels, query, balanced)
        return answer.cpu().numpy()

    def _adapt(self, member: Member, support: Batch) -> FrozenEncoder:
        where = self._learner.device, self._learner.precision
        adapted = adapt(member.encoder, member.config, support, member.views[0], *where)
        return FrozenEncoder(adapted, *where)

    def _embed(self, images: Tensor) -> dict[str, Features]:
        features = self._learner.embedder(
            images, (n for n in self._members if n not in self._adapted)
        )
        for name, encoder in self._adapted.items():
            member = self._members[name]
            features[name] = whiten(
                checked_features(name, partial(encoder, images, member.views)), member.whitening
            )
        return {name: part.to(self._learner.device) for name, part in features.items()}
