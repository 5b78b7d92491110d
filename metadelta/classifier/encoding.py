"""Choosing a classifier's encoders, and the size at which they see its images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..config import Config, View, Views, WorkerConfig
from ..data.io.chunks import Shape, typical_side, vector_length
from ..data.io.images import Picture
from ..encoders import build_encoder
from ..encoders.vectors import VECTOR_NETWORKS
from ..errors import MetaDeltaError
from ..learner import Learner, Member

_SMALLEST_SIDE, _LARGEST_SIDE = 32, 224
_MOST_ENLARGEMENT = 1.25  # Beyond it, an image costs much more and shows little more.


def reading_shape(pictures: Sequence[Picture], side: int | None) -> Shape:
    if length := vector_length(pictures[0]):
        return (length,)
    side = side or int(np.clip(typical_side(pictures), _SMALLEST_SIDE, _LARGEST_SIDE))
    return 3, side, side


def new_learner(
    workers: Mapping[str, WorkerConfig], config: Config, shape: Shape, exactly: bool
) -> Learner:
    """These workers' encoders, at their best level or at exactly the images' size."""
    members, size = {}, shape[-1]
    for name, worker in workers.items():
        if len(shape) == 1 and worker.encoder not in VECTOR_NETWORKS:
            raise MetaDeltaError(
                f"The examples are vectors of {size} numbers, and {worker.encoder} takes images. "
                "Give them their height and width, or use the preset 'vectors'."
            )
        levels = ((View(size),),) if exactly else _worthwhile(worker.levels, size)
        worker = replace(worker, levels=levels, inputs=size if len(shape) == 1 else None)
        members[name] = Member(worker, build_encoder(worker, config.seed), levels[-1])
    return Learner.fused(members, config.decoder)


def _worthwhile(levels: tuple[Views, ...], size: int) -> tuple[Views, ...]:
    largest = size * _MOST_ENLARGEMENT
    return (levels[0], *(x for x in levels[1:] if all((v.size or 0) <= largest for v in x)))


def as_trained(learner: Learner) -> Learner:
    """A meta-trained learner's views stay as they are, since its whitening was learnt on them."""
    members = {
        name: replace(member, config=replace(member.config, levels=(member.views,)), adapts=False)
        for name, member in learner.members.items()
    }
    return Learner.fused(members, learner.decoder, learner.ensemble.shares)
