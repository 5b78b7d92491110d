"""The linear classifier on top of the features, with its calibration."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

from ..decoders.kernel import centre_of, centred, self_train
from ..decoders.prototypes import class_means, membership
from ..errors import MetaDeltaError
from ..features import Features
from ..learner import Learner
from .examples import UNLABELLED, Examples
from .graph import group_labels
from .regression import Regression

_PENALTY = 0.1
_USUAL_SHARPNESS, _TRUST_IN_USUAL = 12.0, 8.0
_USUAL_THRESHOLD, _KNOWN_REJECTED = 0.2, 0.05
_FEWEST_TO_JUDGE = 3  # Leaving one image out of a smaller class says little.
_FULL_WEIGHT_IMAGES = 5
_NOISE_IMAGES = 4  # With so many images, a class's direction is about half noise.
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Head:
    centre: tuple[Tensor, ...]
    coefficients: Tensor  # (width, classes)
    bias: Tensor
    left_out: Tensor  # Each labelled example's scores, had it been left out.
    sharpness: float  # Turns scores into calibrated logits.
    unknown_below: float

    def directions(self, features: Features) -> Tensor:
        return _directions(features, self.centre)

    def scores(self, features: Features) -> Tensor:
        return self.directions(features) @ self.coefficients + self.bias


def fit_head(examples: Examples, learner: Learner) -> Head:
    """A decoder's inductive form: nearest mean, or ridge regression for the kernel decoders."""
    require_inductive(decoder := learner.decoder.name)
    labelled = examples.labelled
    centre, labels = centre_of(labelled.features), labelled.labels
    if decoder == "prototypes":
        centre = tuple(map(torch.zeros_like, centre))
        coefficients, bias, left_out = _nearest_mean(_directions(labelled.features, centre), labels)
    else:
        order = (examples.labels == UNLABELLED).byte().argsort(stable=True)
        coefficients, left_out = _ridge(_directions(examples.features, centre, order), labels)
        bias = torch.zeros(coefficients.shape[1])
    judged = torch.bincount(labels)[labels] >= _FEWEST_TO_JUDGE
    if any(member.config.adaptation.always for member in learner.members.values()):
        judged[:] = False  # An encoder that was trained on an image has not left it out.
    familiar = left_out[judged].amax(1)
    threshold = float(familiar.quantile(_KNOWN_REJECTED)) if judged.any() else _USUAL_THRESHOLD
    return Head(
        centre,
        coefficients,
        bias,
        left_out,
        _calibrate(left_out[judged], labels[judged]),
        threshold,
    )


def require_inductive(decoder: str) -> None:
    if decoder not in ("prototypes", "ridge", "self_training"):
        raise MetaDeltaError(
            f"The decoder {decoder} has no form that answers each image on its own. "
            "Use a config with ridge, self_training or prototypes."
        )


def _directions(
    features: Features, centre: tuple[Tensor, ...], order: Tensor | None = None
) -> Tensor:
    vectors = torch.empty(len(features), sum(features.widths))
    rows = torch.arange(len(features)) if order is None else order
    for target, part in zip(vectors.split(_ROWS_AT_ONCE), rows.split(_ROWS_AT_ONCE), strict=True):
        target.copy_(centred(features[part], centre))
    return vectors


def _ridge(vectors: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Rows beyond the labels are unlabelled, and get labels by their groups or self-training."""
    shown, targets = len(labels), membership(labels)
    weights = _class_weights(labels)[labels]

    def mean(rows: Tensor) -> Tensor:
        return weights @ rows / weights.sum()

    regression = Regression(vectors[:shown], _PENALTY, weights)
    if len(vectors) > shown:
        first = vectors[shown:] @ regression.coefficients(targets - mean(targets))
        alone = regression.left_out(targets - mean(targets))
        weights = torch.cat([weights, weights.mean().expand(len(first))])
        regression = Regression(vectors, _PENALTY, weights)
        groups = group_labels(vectors, torch.cat([labels, first.argmax(1)]), targets.shape[1])
        if groups is not None and _as_good(groups[:shown], alone.argmax(1), labels):
            soft = F.one_hot(groups[shown:], targets.shape[1]).float()
        else:
            soft = self_train(
                first,
                lambda z: regression.left_out(z)[shown:],
                labels,
                False,
                rounds=5,
                sharpness=3,
            )
        targets = torch.cat([targets, soft])
    targets -= mean(targets)
    coefficients = regression.coefficients(targets)
    # A class with more images grows longer coefficients, and would drown the small ones.
    lengths = coefficients.norm(dim=0).clamp(min=1e-9)
    # A small class's direction is partly noise, on which its new images score nothing.
    boost = (1 + _NOISE_IMAGES / labels.bincount().clamp(min=_FULL_WEIGHT_IMAGES)).sqrt()
    evening = lengths.mean() / lengths * boost / boost.mean()
    return coefficients * evening, regression.left_out(targets)[:shown] * evening


def _as_good(new: Tensor, left_out: Tensor, labels: Tensor) -> bool:
    """Whether the groups agree with the labels as often as leaving one out does."""
    return bool((new == labels).sum() >= (left_out == labels).sum())


def _class_weights(labels: Tensor) -> Tensor:
    """Every class counts as much as the smallest, but one stray image must not mute them all."""
    counts = labels.bincount()
    return (counts.min().clamp(min=_FULL_WEIGHT_IMAGES) / counts).clamp(max=1)


def _nearest_mean(vectors: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For unit vectors, the score is 1 − the squared distance to the class's mean."""
    means, counts = class_means(vectors, membership(labels)), torch.bincount(labels)[labels]
    coefficients, bias = 2 * means.T, -means.square().sum(1)
    left_out, own = vectors @ coefficients + bias, (torch.arange(len(labels)), labels)
    # Without an image, its class's mean lies n / (n − 1) times as far from it.
    left_out[own] = torch.where(
        counts > 1, 1 - (1 - left_out[own]) * (counts / (counts - 1)) ** 2, -3
    )
    return coefficients, bias, left_out


def _calibrate(scores: Tensor, labels: Tensor) -> float:
    """The likeliest sharpness, leaning to the usual one where there is little to go on."""

    def loss(logarithm: float) -> float:
        surprise = F.cross_entropy(
            _USUAL_SHARPNESS * math.exp(logarithm) * scores, labels, reduction="sum"
        )
        return float(surprise) + _TRUST_IN_USUAL * logarithm**2

    return _USUAL_SHARPNESS * math.exp(
        minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 0.01}).x
    )
