"""Active learning: which unlabelled images to label next."""

import torch
from torch import Tensor

from ..errors import MetaDeltaError
from ..features import Features
from .examples import evenly_spaced
from .model import Model

MOST_SUGGESTED = 1000

_CANDIDATES = 1000  # The choice is among so many images, or twice as many as are asked for.
_LABEL_NOISE = 0.5  # The variance of a label, where an image's own is 1.
_UNCERTAINTY_POWER = 0.25  # With few labels, the model is a poor judge of its own doubts.
_SAME_IMAGE, _SAME_VECTOR = 0.995, 1 - 1e-9  # The similarity from which two count as one.


def suggest(model: Model, features: Features, count: int) -> list[int]:
    """Rows of `features`, the most useful first. Examples and copies are passed over.

    This is transductive experimental design (Yu et al. 2006). Each choice is the image whose label
    would most reduce a Gaussian process's variance over all the images, weighted by the model's
    uncertainty about it. So the choices are typical, and unlike the examples and each other.
    """
    if (count := min(count, len(features))) > MOST_SUGGESTED:
        raise MetaDeltaError(f"Ask for up to {MOST_SUGGESTED:,} suggestions at a time.")
    if not count:
        return []
    best, second = model.head.probabilities(model.head.judge(features)[0]).topk(2).values.T
    uncertainty = (1 - best + second).clamp(min=1e-6)
    rows = _candidates(uncertainty, max(_CANDIDATES, 2 * count))
    examples = model.labelled.features
    if len(examples) > _CANDIDATES:
        examples = examples[model.neighbours(features[rows], 1)[1].unique()]
    kernel, known = _similarities(model, Features.stack([examples, features[rows]])), len(examples)
    to_known, among = kernel[known:, :known], kernel[known:, known:]
    noisy = kernel[:known, :known] + _LABEL_NOISE * torch.eye(known)
    covariance = among - to_known @ torch.linalg.solve(noisy, to_known.T)

    same = _SAME_VECTOR if model.takes_vectors else _SAME_IMAGE
    is_open, weights = to_known.amax(1) < same, uncertainty[rows] ** _UNCERTAINTY_POWER
    chosen: list[int] = []
    while len(chosen) < count and is_open.any():
        variances = covariance.diagonal() + _LABEL_NOISE
        gains = weights * covariance.norm(dim=1).square() / variances
        row = int(gains.where(is_open, -1).argmax())
        covariance.addr_(covariance[row].clone(), covariance[row] / variances[row], alpha=-1)
        is_open &= among[row] < same
        chosen.append(int(rows[row]))
    return chosen


def _candidates(uncertainty: Tensor, most: int) -> Tensor:
    """Half are the most uncertain images, and half are a sample of the rest."""
    doubtful = uncertainty.topk(min(most // 2, len(uncertainty))).indices
    rest = torch.ones(len(uncertainty), dtype=torch.bool).index_fill_(0, doubtful, False)
    return torch.where(~rest | evenly_spaced(rest, most // 2))[0]


def _similarities(model: Model, features: Features) -> Tensor:
    """A kernel of shape (images, images), with ones on its diagonal."""
    if model.takes_vectors:
        points = model.points(features).double()
        squares = torch.cdist(points, points).square()
        return (-squares / squares.mean().clamp(min=1e-12)).exp().fill_diagonal_(1)
    vectors = features.directions(features.centre())
    return (vectors @ vectors.T).double().fill_diagonal_(1)
