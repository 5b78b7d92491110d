"""The fitted decoder on top of the features, with its calibration."""

import math
import time
from collections.abc import Collection, Iterator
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
from .cascade import Stage, StageSettings, early_stages, safe_margin
from .examples import Examples, in_chunks
from .held_out import HeldOut, Reembed, fitted, folds_for, score_held_out
from .profiles import ClassProfiles, fit_profiles

_FEWEST_FOR_STAGES = 8  # Held-out examples.


@dataclass(frozen=True)
class Head:
    """`scores`, `probabilities` and `familiarity` are plain tensor code, which can be traced."""

    decoder: InductiveDecoder
    profiles: ClassProfiles | None  # None for vectors, whose length matters.
    held_out: HeldOut
    calibration: Calibration
    stages: tuple[Stage, ...] = ()  # They come before the decoder, and may answer in its place.

    def scores(self, features: Features) -> Tensor:
        """The decoder's own, of shape (images, classes)."""
        return self.decoder.scores(features)

    def probabilities(self, scores: Tensor) -> Tensor:
        """Calibrated, of shape (images, classes)."""
        return (self.calibration.inverse_temperature * scores.double()).softmax(1)

    def familiarity(self, features: Features, scores: Tensor) -> Tensor:
        """Of shape (images,). Below `calibration.unknown_below`, an image is of no class."""
        return self.profiles.familiarity(features) if self.profiles else scores.amax(1)

    def judge(self, features: Features) -> tuple[Tensor, Tensor]:
        """The scores and the familiarity of any number of images, a chunk at a time."""
        parts = (self._judge_chunk(features[rows]) for rows in in_chunks(len(features)))
        scores, familiarity = zip(*parts, strict=True)
        return torch.cat(scores), torch.cat(familiarity)

    def judge_images(self, learner: Learner, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """What `judge` says of these images, each embedded by no more members than it needs."""
        rows, answers = torch.arange(len(pixels)), []
        known: dict[str, Features] = {}

        def features_of(names: Collection[str]) -> Features:
            known.update(learner.embed(pixels[rows], [n for n in names if n not in known]))
            shares = [learner.ensemble.shares[name] for name in names]
            return Features.fuse([known[name] for name in names], shares)

        for stage in self.stages:
            scores, familiarity, is_sure = stage.judge(features_of(stage.settings.members))
            answers.append((rows[is_sure], scores[is_sure], familiarity[is_sure]))
            rows, known = rows[~is_sure], {name: part[~is_sure] for name, part in known.items()}
            if not len(rows):
                break
        else:
            answers.append((rows, *self.judge(features_of(learner.members))))
        rows, scores, familiarity = map(torch.cat, zip(*answers, strict=True))
        return scores[rows.argsort()], familiarity[rows.argsort()]

    def calibrated_on(self, unseen: Examples) -> "Head":
        """`unseen` are no examples of the model. Those with no label are of other things."""
        scores, familiarity = self.judge(unseen.features)
        calibration = calibrate_on_unseen(self.decoder, scores, familiarity, unseen.labels)
        return replace(self, calibration=calibration)

    def _judge_chunk(self, features: Features) -> tuple[Tensor, Tensor]:
        scores = self.scores(features)
        familiarity = self.familiarity(features, scores)
        for stage in reversed(self.stages):
            early, early_familiarity, is_sure = stage.judge(features.only(stage.settings.blocks))
            scores = early.where(is_sure[:, None], scores)
            familiarity = early_familiarity.where(is_sure, familiarity)
        return scores, familiarity


def fit_head(examples: Examples, learner: Learner, timer: Timer | None = None) -> Head:
    """Fit the learner's decoder to the examples, and calibrate it in the time that is left."""
    start, timer = time.monotonic(), timer or Timer(math.inf)
    head = _fit_on(examples, learner, timer)
    return replace(head, stages=tuple(_stages(head, examples, learner, timer, start)))


def _stages(
    last: Head, examples: Examples, learner: Learner, timer: Timer, start: float
) -> Iterator[Stage]:
    """There are none without enough held-out examples to show when a stage can be trusted."""
    seconds = time.monotonic() - start  # No stage takes longer to fit than the last did.
    if not last.profiles or last.held_out.judged.sum() < _FEWEST_FOR_STAGES:
        return
    for members, blocks in early_stages(learner):
        if timer.left() < seconds:
            return
        own_examples = replace(examples, features=examples.features.only(blocks))
        # The same folds make the two stages' scores differ by their encoders alone.
        early = _fit_on(own_examples, learner, timer, folds_for(examples))
        judged = early.held_out.judged & last.held_out.judged
        if early.profiles and judged.sum() >= _FEWEST_FOR_STAGES:
            own, final = early.calibration, last.calibration
            settings = StageSettings(
                members,
                blocks,
                min_margin=safe_margin(early.held_out.scores[judged], last.held_out.scores[judged]),
                min_familiarity=own.unknown_below,
                score_scale=own.inverse_temperature / final.inverse_temperature,
                familiarity_shift=final.unknown_below - own.unknown_below,
            )
            yield Stage(settings, early.decoder, early.profiles)


def _fit_on(examples: Examples, learner: Learner, timer: Timer, folds: int | None = None) -> Head:
    decoder = build_inductive_decoder(learner.decoder)
    try:
        decoder = fitted(decoder, examples.features, examples.labels)
        decoder.scores(examples.features[:1])  # A decoder that cannot answer fails the fit.
        return calibrated(decoder, examples, learner, timer, folds=folds)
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
