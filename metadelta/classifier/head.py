"""The fitted decoder on top of the features, with its calibration."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..budget.timer import Timer
from ..decoders import InductiveDecoder, build_inductive_decoder
from ..encoders.vectors import Standardised, learn_scales
from ..errors import MetaDeltaError
from ..features import Features
from ..learner import Learner
from .calibration import Calibration, calibrate
from .examples import UNLABELLED, Examples
from .held_out import Reembed, fitted, held_out_scores


@dataclass(frozen=True)
class Head:
    decoder: InductiveDecoder
    held_out: Tensor  # Each labelled example's scores from a fit without it, or else NaN.
    calibration: Calibration

    def scores(self, features: Features) -> Tensor:
        """Of shape (images, classes)."""
        return self.decoder.scores(features)

    def probabilities(self, scores: Tensor) -> Tensor:
        """Calibrated, of shape (images, classes)."""
        return (self.calibration.inverse_temperature * scores.double()).softmax(1)

    def familiarity(self, features: Features, scores: Tensor) -> Tensor:
        """Of shape (images,). Below `calibration.unknown_below`, an image is of no class."""
        return scores.amax(1)


def fit_head(examples: Examples, learner: Learner, timer: Timer | None = None) -> Head:
    """Fit the learner's decoder to the examples, and calibrate it in the time that is left."""
    decoder = build_inductive_decoder(learner.decoder)
    try:
        decoder = fitted(decoder, examples.features, examples.labels)
        decoder.scores(examples.features[:1])  # A decoder that cannot answer fails the fit.
        return calibrated(decoder, examples, learner, timer)
    except torch.linalg.LinAlgError as error:
        raise MetaDeltaError(
            f"The decoder {learner.decoder.name} cannot be solved for these examples. "
            "Give it a larger penalty."
        ) from error


def calibrated(
    decoder: InductiveDecoder,
    examples: Examples,
    learner: Learner,
    timer: Timer | None = None,
    held_out: Tensor | None = None,
) -> Head:
    """The head for a fitted decoder. `held_out` scores are computed, unless they are given."""
    if held_out is None:
        reembed = _restandardised(examples, learner)
        held_out = held_out_scores(decoder, examples, timer or Timer(math.inf), reembed)
    labels = examples.labels[examples.labels != UNLABELLED]
    return Head(decoder, held_out, calibrate(decoder, held_out, labels))


def _restandardised(examples: Examples, learner: Learner) -> Reembed | None:
    """Columns that were standardised on the examples are standardised again for each refit."""
    networks = [member.encoder.network for member in learner.members.values()]
    if len(networks) != 1 or not isinstance(network := networks[0], Standardised):
        return None
    vectors = network.inverse(examples.features.flat().float())

    def reembed(held: Tensor, used: Tensor) -> Features:
        learn_scales(fresh := Standardised(vectors.shape[1]), vectors[used & ~held])
        return Features.of(fresh(vectors[used]))

    return reembed
