"""The part of fitting and adding that changes the encoder, for Few-Shot Lifelong Learning."""

import copy
import math
from dataclasses import replace

from torch import Tensor

from ..budget.timer import Timer
from ..config import Config, Lifelong
from ..data.batches import Batch, draw_batches
from ..learner import Learner
from ..training.lifelong import learn_classes
from ..training.loop import Trainer

_TRAINING_SHARE = 0.6  # Of a time budget; embedding the examples comes after.


def trained_on_base(learner: Learner, examples: Batch, config: Config, timer: Timer) -> Learner:
    """Return a copy that is trained with the class and rotation losses."""
    assert config.lifelong
    learner = learner.with_members(
        {n: replace(m, encoder=copy.deepcopy(m.encoder)) for n, m in learner.members.items()}
    )
    classes = examples.by_class()
    for member in learner.members.values():
        settings, share = (
            member.config.training,
            timer.left() * _TRAINING_SHARE / len(learner.members),
        )
        batch_size = min(settings.classes, len(classes)) * settings.images
        count = min(
            settings.max_batches,
            math.ceil(config.lifelong.epochs * len(examples.labels) / batch_size),
        )
        trainer = Trainer(
            member.encoder,
            settings,
            view=member.views[0],
            classes=len(classes),
            batches=count,
            device=learner.embedder.device,
            precision=learner.embedder.precision,
            seed=config.seed,
            update_statistics=not member.config.pretrained,
        )
        trainer.run(draw_batches(classes, settings.classes, settings.images, [config.seed]), share)
        member.encoder.zero_grad()
        member.encoder.eval().cpu()
    return learner


def with_new_classes(
    learner: Learner, pixels: Tensor, labels: Tensor, old_prototypes: Tensor, settings: Lifelong
) -> Learner:
    """Return a copy that has learnt these classes. The prototypes are of its one block."""
    ((name, member),) = learner.members.items()
    encoder, where = (
        copy.deepcopy(member.encoder),
        (learner.embedder.device, learner.embedder.precision),
    )
    learn_classes(
        encoder, Batch(pixels, labels).by_class(), old_prototypes, settings, member.views[0], *where
    )
    return learner.with_members({name: replace(member, encoder=encoder)})
