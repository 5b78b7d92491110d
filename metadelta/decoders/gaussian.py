"""Kernel ridge regression with a Gaussian kernel, for vectors whose length has meaning."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ..config.settings import Weight
from ..features import Features
from ..system.devices import send
from .inductive import Unlabelled
from .kernel import Ridge
from .prototypes import membership

_MOST_LANDMARKS = 2000
_JITTER = 1e-9  # Keeps the landmarks' kernel invertible where some are equal.
_ROWS_AT_ONCE = 4096


def gaussian_ridge(
    support: Features,
    labels: Tensor,
    query: Features,
    balanced: bool = False,
    *,
    penalty: Weight = 0.1,
    bandwidth: Weight = 4.0,
) -> Tensor:
    """Inductive: regress one-hot targets on exp(−squared distance / (bandwidth × variance))."""
    decoder = GaussianRidge(penalty=penalty, bandwidth=bandwidth)
    return decoder.fit(support, labels).probabilities(query)


@dataclass(frozen=True, eq=False)
class GaussianRidge(Ridge):
    """Exact up to 2,000 vectors, and by Nyström's approximation, in linear time, beyond."""

    sharpness: float = 7.0
    evens_classes: bool = False  # As in logistic regression, a common class is the likelier one.
    bandwidth: float = 4.0

    prior_threshold = 0.05

    def _learn(
        self, support: Features, labels: Tensor, unlabelled: Unlabelled | None
    ) -> dict[str, Tensor]:
        return super()._learn(support, labels, unlabelled) | {
            "bias": _excess_shares(labels, support)
        }

    def scores(self, query: Features) -> Tensor:
        return super().scores(query) + self.state["bias"]

    def loo_scores(self, support: Features, labels: Tensor) -> Tensor:
        return super().loo_scores(support, labels) + _excess_shares(labels, support)

    def _basis(self, support: Features, images: Features) -> dict[str, Tensor]:
        rows = torch.linspace(0, len(images) - 1, min(len(images), _MOST_LANDMARKS)).round().long()
        landmarks = images[send(rows, images.blocks[0].device)].flat().double()
        scale = (self.bandwidth * landmarks.var(0, correction=0).sum()).clamp(min=1e-12)
        kernel = _kernel(landmarks, landmarks, scale)
        kernel.diagonal().add_(_JITTER)
        return {"landmarks": landmarks, "scale": scale, "root": torch.linalg.cholesky_ex(kernel).L}

    def _vectors(self, features: Features, basis: Mapping[str, Tensor]) -> Tensor:
        """Vectors whose dot products are the kernel."""
        landmarks, root = basis["landmarks"], basis["root"]
        vectors = landmarks.new_empty(len(features), len(landmarks))
        parts = features.flat().split(_ROWS_AT_ONCE)
        for out, part in zip(vectors.split(_ROWS_AT_ONCE), parts, strict=True):
            kernel = _kernel(landmarks, part.double(), basis["scale"])
            out.copy_(torch.linalg.solve_triangular(root, kernel, upper=False).T)
        return vectors


def _kernel(rows: Tensor, columns: Tensor, scale: Tensor) -> Tensor:
    return torch.cdist(rows, columns).square_().div_(-scale).exp_()


def _excess_shares(labels: Tensor, support: Features) -> Tensor:
    """What centring the targets took from each class, less what it took from all."""
    shares = membership(labels, support.blocks[0]).double().mean(0)
    return shares - shares.mean()
