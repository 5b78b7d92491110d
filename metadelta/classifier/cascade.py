"""The cascade: an image that the cheap encoders are sure of never reaches the dear ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..decoders import InductiveDecoder
from ..features import Features
from ..learner import Learner
from .profiles import ClassProfiles

_DEVIATIONS = 1.3  # A margin must be so many times what the later encoders typically move it by.
_SMALL_SAMPLE = 3  # An estimate from n examples is raised by this over n.


@dataclass(frozen=True)
class StageSettings:
    """Which features a stage reads, when it answers, and how its figures map to the last one's."""

    members: tuple[str, ...]
    blocks: tuple[int, ...]  # The positions of those members' blocks among all the features.
    min_margin: float
    min_familiarity: float
    score_scale: float
    familiarity_shift: float


@dataclass(frozen=True)
class Stage:
    """A classifier on some of the members, fitted and calibrated as the whole one is."""

    settings: StageSettings
    decoder: InductiveDecoder
    profiles: ClassProfiles

    def judge(self, features: Features) -> tuple[Tensor, Tensor, Tensor]:
        """From its own blocks to scores, familiarity, and whether it answers for each image."""
        own = self.settings
        scores, familiarity = self.decoder.scores(features), self.profiles.familiarity(features)
        best, second = scores.topk(2).values.unbind(1)
        is_sure = (best - second >= own.min_margin) & (familiarity >= own.min_familiarity)
        return scores * own.score_scale, familiarity + own.familiarity_shift, is_sure


def early_stages(learner: Learner) -> Iterator[tuple[tuple[str, ...], tuple[int, ...]]]:
    """The members and the blocks of each stage but the last, which has them all."""
    numbers = {name: member.config.cascade_stage for name, member in learner.members.items()}
    owners = [name for name, _ in learner.blocks()]
    for stage in sorted(set(filter(None, numbers.values()))):
        names = tuple(name for name, number in numbers.items() if number and number <= stage)
        if len(names) < len(numbers):
            yield names, tuple(block for block, owner in enumerate(owners) if owner in names)


def safe_margin(early: Tensor, last: Tensor) -> float:
    """The lead that later encoders seldom overturn, from held-out scores (examples, classes)."""
    leaders = early.topk(2).indices
    change = torch.diff((last - early).gather(1, leaders))
    return _DEVIATIONS * (1 + _SMALL_SAMPLE / len(early)) * float(change.square().mean().sqrt())
