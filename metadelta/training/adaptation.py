"""Adapting an encoder to one task's support set (Scott, Ridgeway and Mozer 2018)."""

import copy
import math
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import Precision, Training, View, WorkerConfig
from ..data.batches import Batch, draw_batches
from ..encoders import Encoder, FrozenEncoder
from ..errors import MetaDeltaError
from .activations import ActivationCache
from .growth import grow
from .loop import Trainer
from .rounds import Rounds

_NORMALISATIONS = (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)
_STEPS_PER_CHECK = 10
_MAX_CHECKED = 1000


@torch.enable_grad()
def adapt(
    encoder: Encoder,
    worker: WorkerConfig,
    support: Batch,
    view: View,
    device: torch.device,
    precision: Precision,
    seconds: float = math.inf,
) -> Encoder:
    """Return a copy that is trained on the support set, by the worker's `adaptation` settings.

    Every class is drawn at least twice, so one shot is enough where images are distorted.
    """
    settings, end = worker.adaptation, time.monotonic() + seconds
    shots = support.labels.unique(return_counts=True)[1].tolist()
    if not settings.suits(shots) or seconds <= 0:
        return encoder
    if settings.layers == "tail":
        return _with_tuned_tail(encoder, worker, support, view, device, precision, end)
    adapted = copy.deepcopy(encoder)
    modules = adapted.last_stages(settings.stages)
    if settings.layers == "normalisation":
        modules = [module for module in modules if isinstance(module, _NORMALISATIONS)]
    if not any(list(module.parameters(False)) for module in modules):
        raise MetaDeltaError(f"{worker.encoder} has no such layer to adapt. Set its steps to 0.")
    grows = settings.grown and not encoder.inputs
    classes = (grow(support, settings, device, seconds / 2) if grows else support).by_class()
    training = Training(
        settings.objective,
        rotation=0,
        learning_rate=settings.learning_rate,
        schedule=settings.schedule,
        augmentation=None if grows else settings.augmentation,
    )
    trainer = Trainer(
        adapted,
        training,
        view=view,
        classes=len(classes),
        batches=settings.steps,
        device=device,
        precision=precision,
        seed=0,
        modules=modules,
        update_statistics=settings.layers == "all" and not worker.pretrained,
    )
    each = max(2, settings.images // len(classes))
    if encoder.inputs or not settings.augmentation:  # Repeats would be exact copies.
        each = min(each, max(2, *shots))
    batches = draw_batches(classes, max(2, settings.images // each), each, seed=[0])
    checked, history = support[:: math.ceil(len(support.labels) / _MAX_CHECKED)], [-1.0]

    def validate(loss: float) -> bool:
        features = FrozenEncoder(adapted, device, precision)(checked.images, (view,)).flat()
        right = nearest_labels(features, checked.labels) == checked.labels
        history.append(float(right.double().mean()))
        return history[-1] > max(history[:-1])

    rounds = None
    if settings.patience:
        patience = math.ceil(settings.patience / _STEPS_PER_CHECK)
        rounds = Rounds(validate, patience=patience, max_batches=_STEPS_PER_CHECK)
    trainer.run(batches, end - time.monotonic(), rounds)
    adapted.zero_grad()
    return adapted.eval()


def _with_tuned_tail(
    encoder: Encoder,
    worker: WorkerConfig,
    support: Batch,
    view: View,
    device: torch.device,
    precision: Precision,
    end: float,
) -> Encoder:
    """The frozen network is shared with `encoder`. A tail that it has already is trained on."""
    settings, classes = worker.training, support.by_class()
    if not settings.tuned_weight:
        raise MetaDeltaError(f"To adapt a tail, give {worker.encoder} a training.tuned_weight.")
    adapted = encoder.with_tail(settings)
    if encoder.tail:
        adapted.blocks, adapted.tail = encoder.blocks, copy.deepcopy(encoder.tail)
    trainer = Trainer(
        adapted,
        settings,
        view=view,
        classes=len(classes),
        batches=worker.adaptation.steps,
        device=device,
        precision=precision,
        seed=0,
        update_statistics=False,
        cache=ActivationCache(adapted, settings, view, device, precision),
    )
    trainer.start_from(support, name="")
    batches = draw_batches(classes, settings.classes, settings.images, seed=[0])
    trainer.run(batches, end - time.monotonic())
    adapted.zero_grad()
    return adapted.eval()


def nearest_labels(features: Tensor, labels: Tensor) -> Tensor:
    """Predict each image by its nearest other, since objectives need not classify."""
    unit = F.normalize(features)
    return labels[(unit @ unit.T).fill_diagonal_(-2).argmax(1)]
