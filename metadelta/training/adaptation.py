"""Adapting an encoder to one task's support set."""

import copy

import torch
from torch import Tensor, nn

from ..config import Adaptation, Precision, Training, View
from ..data.pool import draw_batches
from ..encoders import Encoder
from ..errors import MetaDeltaError
from .loop import Trainer

_NORMALISATIONS = (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)


@torch.enable_grad()
def adapt(
    encoder: Encoder,
    images: Tensor,
    labels: Tensor,
    settings: Adaptation,
    view: View,
    device: torch.device,
    precision: Precision,
) -> Encoder:
    """Return a copy whose normalisation layers' scales and offsets are tuned on these images.

    Every class is drawn at least twice, each time distorted anew, so one shot is enough.
    """
    adapted = copy.deepcopy(encoder)
    modules = [m for m in adapted.last_stages(settings.stages) if isinstance(m, _NORMALISATIONS)]
    if not modules:
        raise MetaDeltaError("An encoder has no normalisation layer to adapt. Set its steps to 0.")
    classes = [list(images[labels == label]) for label in labels.unique()]
    trainer = Trainer(
        adapted,
        Training("contrastive", rotation=0, learning_rate=settings.learning_rate),
        view=view,
        classes=len(classes),
        batches=settings.steps,
        device=device,
        precision=precision,
        seed=0,
        modules=modules,
        update_statistics=False,
    )
    each = max(2, settings.images // len(classes))
    trainer.run(draw_batches(classes, max(2, settings.images // each), each, seed=[0]))
    return adapted
