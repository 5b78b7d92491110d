"""The fitted decoder on top of the features, with its calibration."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..budget.timer import Timer
from ..decoders import InductiveDecoder, build_inductive_decoder
from ..encoders.vectors import Standardised, learn_scales
from ..errors import MetaDeltaError
from ..features import Features
from ..learner import Learner
from .calibration import Calibration, calibrate_on_examples, calibrate_on_unseen
from .examples import Examples, in_chunks
from .held_out import HeldOut, Reembed, fitted, score_held_out
from .profiles import ClassProfiles, fit_profiles


@dataclass(frozen=True)
class Head:
    """`scores`, `probabilities` and `familiarity` are plain tensor code, which can be traced."""

    decoder: InductiveDecoder
    profiles: ClassProfiles | None  # None for vectors, whose length matters.
    held_out: HeldOut
    calibration: Calibration

    def scores(self, features: Features) -> Tensor:
        """Of shape (images, classes)."""
        return self.decoder.scores(features)

    def probabilities(self, scores: Tensor) -> Tensor:
        """Calibrated, of shape (images, classes)."""
        return (self.calibration.inverse_temperature * scores.double()).softmax(1)

    def familiarity(self, features: Features, scores: Tensor) -> Tensor:
        """Of shape (images,). Below `calibration.unknown_below`, an image is of no class."""
        return self.profiles.familiarity(features) if self.profiles else scores.amax(1)

    def judge(self, features: Features) -> tuple[Tensor, Tensor]:
        """The scores and the familiarity of any number of images, a chunk at a time."""
        parts = [features[rows] for rows in in_chunks(len(features))]
        scores = [self.scores(part) for part in parts]
        return torch.cat(scores), torch.cat(list(map(self.familiarity, parts, scores)))

    def calibrated_on(self, unseen: Examples) -> "Head":
        """`unseen` are no examples of the model. Those with no label are of other things."""
        scores, familiarity = self.judge(unseen.features)
        calibration = calibrate_on_unseen(self.decoder, scores, familiarity, unseen.labels)
        return replace(self, calibration=calibration)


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
    reembed: Reembed | None = None,
    folds: int | None = None,
) -> Head:
    """The head for a fitted decoder. `reembed` and `folds` are those of `score_held_out`."""
    of_images = not any(member.config.inputs for member in learner.members.values())
    labelled, timer = examples.labelled, timer or Timer(math.inf)
    profiles = fit_profiles(labelled.features, labelled.labels) if of_images else None
    reembed = reembed or _restandardising(examples)
    held_out = score_held_out(decoder, examples, timer, of_images, reembed, folds)
    calibration = calibrate_on_examples(decoder, held_out, labelled.labels, of_images)
    return Head(decoder, profiles, held_out, calibration)


def _restandardising(examples: Examples) -> Reembed | None:
    """Columns that were standardised on the examples are standardised again for each refit."""
    if (vectors := examples.vectors) is None:
        return None

    def reembed(held: Tensor, used: Tensor) -> Features:
        learn_scales(fresh := Standardised(vectors.shape[1]), vectors[used & ~held])
        return Features.of(fresh(vectors[used]))

    return reembed
