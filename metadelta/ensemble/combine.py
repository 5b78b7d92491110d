"""The ways of making one answer from several workers."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import EnsembleName
from ..decoders import Decoder
from ..features import Features
from .stacker import stack


@dataclass(frozen=True)
class Ensemble:
    """A vote and a stacker combine answers. The others fuse features by `shares`."""

    name: EnsembleName
    shares: dict[str, float]
    coefficients: tuple[float, ...] = ()

    @property
    def fuses(self) -> bool:
        return self.name not in ("vote", "stacker")

    def fuse(self, features: Mapping[str, Features]) -> Features:
        return Features.fuse([features[name] for name in self.shares], list(self.shares.values()))

    def combine(self, answers: Tensor) -> Tensor:
        """From probabilities of shape (workers, queries, ways) to (queries, ways)."""
        if self.name == "stacker":
            return stack(answers, answers.new_tensor(self.coefficients))
        votes = F.one_hot(answers.argmax(2), answers.shape[2]).sum(0)
        # The mean probability, being worth less than a vote, only breaks ties.
        return (votes + answers.mean(0)) / (len(answers) + 1)

    def predict(
        self,
        decoder: Decoder,
        support: Mapping[str, Features],
        labels: Tensor,
        query: Mapping[str, Features],
        balanced: bool,
    ) -> Tensor:
        if self.fuses:
            return decoder(self.fuse(support), labels, self.fuse(query), balanced)
        answers = [decoder(support[name], labels, query[name], balanced) for name in self.shares]
        return self.combine(torch.stack(answers))

    def without(self, worker: str) -> "Ensemble":
        return Ensemble("fusion", {name: s for name, s in self.shares.items() if name != worker})
