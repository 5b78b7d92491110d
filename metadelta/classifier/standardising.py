"""Models of plain vectors, whose only encoder puts the columns on the examples' scales."""

import copy
from dataclasses import replace

from torch import Tensor

from ..encoders.vectors import Standardised, learn_scales
from ..learner import Learner


def standardiser(learner: Learner) -> Standardised | None:
    """The learner's network, if that is all there is to it."""
    networks = [member.encoder.network for member in learner.members.values()]
    return networks[0] if len(networks) == 1 and isinstance(networks[0], Standardised) else None


def standardised_on(learner: Learner, vectors: Tensor) -> Learner:
    """A copy of such a learner, with the scales of these vectors."""
    ((name, member),) = learner.members.items()
    learn_scales(encoder := copy.deepcopy(member.encoder), vectors)
    return learner.with_members({name: replace(member, encoder=encoder)})
