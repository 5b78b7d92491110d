"""Inductive decoders: fitted on a support set, and then asked about each query on its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from ..errors import MetaDeltaError
from ..features import Features

Decoder = Callable[[Features, Tensor, Features, bool], Tensor]

D = TypeVar("D", bound="InductiveDecoder")


@dataclass(frozen=True)
class Unlabelled:
    """More images of the support set's classes."""

    features: Features
    # From vectors, a first guess for each and the number of classes to better labels, or None.
    cluster: Callable[[Tensor, Tensor, int], Tensor | None] = lambda *_: None


@dataclass(frozen=True, eq=False)
class InductiveDecoder(ABC):
    """A decoder's options and, once it is fitted, the tensors that it has learnt."""

    sharpness: float = 1.0  # The inverse temperature, before any calibration.
    state: Mapping[str, Tensor] = field(default_factory=dict, repr=False)

    # A highest score below which a query is probably of no class, before any calibration.
    prior_threshold: ClassVar[float] = 0.07
    # The examples of a smaller class score very differently when they are left out.
    min_shots_to_calibrate: ClassVar[int] = 2
    takes_unlabelled: ClassVar[bool] = False
    unlabelled_options: ClassVar[tuple[str, ...]] = ()  # Those that act only on such images.
    refits_for_each_query: ClassVar[bool] = False

    def fit(self: D, support: Features, labels: Tensor, unlabelled: Unlabelled | None = None) -> D:
        """Return a fitted copy. Labels run from 0 to ways - 1."""
        return replace(self, state=self._learn(support, labels, unlabelled))

    @abstractmethod
    def _learn(
        self, support: Features, labels: Tensor, unlabelled: Unlabelled | None
    ) -> dict[str, Tensor]: ...

    @abstractmethod
    def scores(self, query: Features) -> Tensor:
        """Of shape (queries, ways). A row depends on that query alone."""

    def probabilities(self, query: Features) -> Tensor:
        return torch.softmax(self.sharpness * self.scores(query), dim=1).float()

    def loo_scores(self, support: Features, labels: Tensor) -> Tensor | None:
        """Leave-one-out scores in closed form, if there is one. Only for large support sets."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionDecoder(InductiveDecoder):
    """Any decoder function. It is shown one query at a time, so that none can affect another."""

    name: str
    function: Decoder

    prior_threshold = -0.7  # Scores are log-probabilities, so this is about one half.
    refits_for_each_query = True

    def _learn(
        self, support: Features, labels: Tensor, unlabelled: Unlabelled | None
    ) -> dict[str, Tensor]:
        return {
            "support": torch.cat(support.blocks, dim=1).float(),
            "labels": labels.to(support.blocks[0].device, copy=True),
        }

    def scores(self, query: Features) -> Tensor:
        support = Features(self.state["support"].split(query.widths, dim=1), query.weights)
        labels, query = self.state["labels"], query.to(torch.float32)
        rows = [self.function(support, labels, query[[row]], False) for row in range(len(query))]
        answer = torch.cat([torch.as_tensor(row).detach() for row in rows]).float()
        # An export cannot branch on values. It runs the decoder untraced first, which checks them.
        is_valid = torch.compiler.is_compiling() or (answer >= 0).all()
        if answer.shape != (len(query), int(labels.max()) + 1) or not is_valid:
            raise MetaDeltaError(
                f"The decoder {self.name} must return probabilities of shape (queries, ways), "
                "also for a single query."
            )
        return answer.clamp(min=1e-12).log()
