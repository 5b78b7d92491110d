"""Confidence and the threshold for `unknown`, from the scores of images that were held out."""

import math
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ..decoders import InductiveDecoder
from .examples import UNLABELLED
from .held_out import HeldOut
from .profiles import PRIOR_THRESHOLD

FEWEST_TO_CALIBRATE = 4

_KNOWN_REJECTED = 0.05
_PRIOR_STRENGTH = 8.0  # The penalty on the squared logarithm of the change to the temperature.
_MARGIN = 4.0  # In deviations, over the degrees of freedom; for a threshold from few examples.
_GAIN_OF_OWN_SHOT = 0.4  # Scores are 1 + this / shots² times those of a fit with one image less.


@dataclass(frozen=True)
class Calibration:
    inverse_temperature: float  # Turns scores into logits.
    unknown_below: float  # An image whose familiarity is lower is of none of the classes.


def calibrate_on_examples(
    decoder: InductiveDecoder, held_out: HeldOut, labels: Tensor, by_profiles: bool
) -> Calibration:
    """Where no example could be held out, the priors are kept."""
    judged, shots = ~held_out.familiarity.isnan(), labels.bincount()[labels]
    typical = held_out.judged & (shots >= decoder.min_shots_to_calibrate)
    scale = _likeliest_scale(held_out.scores[typical], labels[typical], decoder.sharpness)
    if judged.sum() < FEWEST_TO_CALIBRATE:
        return Calibration(scale, PRIOR_THRESHOLD if by_profiles else decoder.prior_threshold)
    familiarity, sizes = held_out.familiarity[judged].numpy(), shots[judged].numpy()
    if not by_profiles:  # Profiles allow for the size of a class themselves.
        familiarity = familiarity + np.abs(familiarity) * _GAIN_OF_OWN_SHOT / sizes**2
    # A class's examples are judged by each other, which costs it one degree of freedom.
    return Calibration(scale, _low_quantile(familiarity, freedom=(1 - 1 / sizes).sum() - 1))


def calibrate_on_unseen(
    decoder: InductiveDecoder, scores: Tensor, familiarity: Tensor, labels: Tensor
) -> Calibration:
    """From images that are not among the examples. Those with no label are of other things."""
    is_known = labels != UNLABELLED
    known, others = familiarity[is_known].numpy(), familiarity[~is_known].numpy()
    return Calibration(
        _likeliest_scale(scores[is_known], labels[is_known], decoder.sharpness),
        _best_split(known, others) if len(others) else _low_quantile(known, len(known) - 1),
    )


def _likeliest_scale(scores: Tensor, labels: Tensor, prior: float) -> float:
    """Temperature scaling (Guo et al. 2017), which leans to the prior where examples are few."""
    if not len(labels):
        return prior
    from scipy.optimize import minimize_scalar  # Slow to import, and `predict` has no use for it.

    def loss(logarithm: float) -> float:
        surprise = F.cross_entropy(prior * math.exp(logarithm) * scores, labels, reduction="sum")
        return float(surprise) + _PRIOR_STRENGTH * logarithm**2

    return prior * math.exp(minimize_scalar(loss, bounds=(-5, 3), options={"xatol": 0.01}).x)


def _low_quantile(known: np.ndarray, freedom: float) -> float:
    """A threshold that about 5% of new images of the known classes fall below."""
    quantile = np.quantile(known, _KNOWN_REJECTED, method="weibull")
    # One new score in n + 1 falls below the lowest of n, so fewer than 19 need a margin.
    shortfall = max(0, 1 - _KNOWN_REJECTED * (len(known) + 1))
    return float(quantile - shortfall * _MARGIN / freedom * known.std())


def _best_split(known: np.ndarray, others: np.ndarray) -> float:
    """The threshold with the least sum of the shares of known rejected and of others accepted."""
    values = np.unique(np.concatenate([known, others]).astype(float))
    candidates = np.concatenate([values[:1], (values[:-1] + values[1:]) / 2])
    known_below, others_below = (
        np.searchsorted(np.sort(side), candidates) / len(side) for side in (known, others)
    )
    return float(candidates[np.argmax(others_below - known_below)])
