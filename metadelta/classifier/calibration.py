"""Confidence and the threshold for `unknown`, from the examples' held-out scores."""

import math
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

from ..decoders import InductiveDecoder

_KNOWN_REJECTED = 0.05
_FEWEST_FOR_THRESHOLD = 4
_PRIOR_STRENGTH = 8.0  # The penalty on the squared logarithm of the change to the temperature.
_MARGIN = 4.0  # In deviations, over the degrees of freedom; for a threshold from few examples.
_GAIN_OF_OWN_SHOT = 0.4  # Scores are 1 + this / shots² times those of a fit with one image less.


@dataclass(frozen=True)
class Calibration:
    inverse_temperature: float  # Turns scores into logits.
    unknown_below: float  # An image whose highest score is lower is of none of the classes.


def calibrate(decoder: InductiveDecoder, held_out: Tensor, labels: Tensor) -> Calibration:
    """`held_out` is (examples, classes). With only rows of NaN, the decoder's priors are kept."""
    judged, shots = ~held_out[:, 0].isnan(), labels.bincount()[labels]
    typical = judged & (shots >= decoder.min_shots_to_calibrate)
    return Calibration(
        _likeliest_scale(held_out[typical], labels[typical], decoder.sharpness),
        _threshold(held_out[judged].amax(1).numpy(), shots[judged].numpy())
        if judged.sum() >= _FEWEST_FOR_THRESHOLD
        else decoder.prior_threshold,
    )


def _likeliest_scale(scores: Tensor, labels: Tensor, prior: float) -> float:
    """Temperature scaling (Guo et al. 2017), which leans to the prior where examples are few."""
    if not len(labels):
        return prior

    def loss(logarithm: float) -> float:
        surprise = F.cross_entropy(prior * math.exp(logarithm) * scores, labels, reduction="sum")
        return float(surprise) + _PRIOR_STRENGTH * logarithm**2

    return prior * math.exp(minimize_scalar(loss, bounds=(-5, 3), options={"xatol": 0.01}).x)


def _threshold(highest: np.ndarray, shots: np.ndarray) -> float:
    """A low quantile of the examples' highest scores. `shots` is the size of each one's class."""
    highest = highest + np.abs(highest) * _GAIN_OF_OWN_SHOT / shots**2
    quantile = np.quantile(highest, _KNOWN_REJECTED, method="weibull")
    # One new score in n + 1 falls below the lowest of n, so fewer than 19 need a margin.
    shortfall = max(0, 1 - _KNOWN_REJECTED * (len(highest) + 1))
    # A class's examples are judged by each other, which costs it one degree of freedom.
    freedom = (1 - 1 / shots).sum() - 1
    return float(quantile - shortfall * _MARGIN / freedom * highest.std())
