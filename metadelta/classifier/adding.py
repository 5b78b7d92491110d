"""From a model and more examples to a new model."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..data.io.chunks import read_all
from ..data.io.images import Picture
from ..decoders.prototypes import class_means, membership
from ..errors import MetaDeltaError
from .examples import Progress, embed_examples
from .head import fit_head
from .inputs import name_of
from .lifelong import with_new_classes
from .model import Model


def with_examples(
    model: Model, pictures: list[Picture], labels: np.ndarray, progress: Progress
) -> Model:
    """The labels may be new ones. An image that the model has seen takes its new label."""
    classes = np.union1d(model.classes, labels)
    targets = torch.from_numpy(np.searchsorted(classes, labels))
    learner, trained_on = model.learner, torch.zeros(len(labels), dtype=torch.bool)
    chunks: Iterable[Tensor] = read_all(pictures, model.input_shape)
    if model.lifelong and (new := torch.from_numpy(~np.isin(labels, model.classes))).any():
        chunks, trained_on = list(chunks), new
        old = class_means(model.labelled.features.flat().float(), membership(model.labelled.labels))
        pixels = torch.cat(chunks)[new]
        learner = with_new_classes(learner, pixels, targets[new], old, model.lifelong)
    names = [name_of(picture, n) for n, picture in enumerate(pictures, len(model.examples))]
    added = replace(
        embed_examples(learner, chunks, targets, names, progress), trained_on=trained_on
    )
    examples = model.examples.renumbered(torch.from_numpy(np.searchsorted(classes, model.classes)))
    examples = examples.updated_with(added)

    # Relabelling can leave a class with no image.
    present = torch.bincount(examples.labelled.labels, minlength=len(classes)) > 0
    if present.sum() < 2:
        raise MetaDeltaError("These labels would leave the model with a single class.")
    classes, examples = classes[present.numpy()], examples.renumbered(present.cumsum(0) - 1)
    head = fit_head(examples, learner)
    if examples.trained_on.any():  # The few others are no fair sample of all the classes.
        head = replace(head, calibration=model.head.calibration)
    return replace(model, learner=learner, classes=classes, examples=examples, head=head)
