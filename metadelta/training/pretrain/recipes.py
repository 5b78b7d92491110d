"""How `metadelta pretrain` trains."""

from dataclasses import dataclass, replace

from ...config import Augmentation, Training, View, WorkerConfig
from ...encoders.small import SMALL_NETWORKS
from ...encoders.vectors import VECTOR_NETWORKS
from ...errors import MetaDeltaError


@dataclass(frozen=True)
class Recipe:
    epochs: int
    training: Training  # A batch is `classes` × `images`, whatever the objective.


_CROPS_AND_FLIPS = Augmentation(shift=0.125, zoom=0)
_ARTICLE = Training(
    stages=None,
    rotation=0,
    classes=32,
    images=4,
    learning_rate=0.1,
    head_learning_rate=0.1,
    schedule="steps",
    optimiser="sgd",
    weight_decay=5e-4,
    dropout=0.4,
    clip=5,
    augmentation=_CROPS_AND_FLIPS,
    patience=None,
)
RECIPES = {
    "one_cycle": Recipe(
        30,
        replace(
            _ARTICLE,
            classes=16,
            learning_rate=1e-3,
            head_learning_rate=1e-3,
            schedule="one_cycle",
            optimiser="adam",
            weight_decay=0.05,
            dropout=0,
            smoothing=0.1,
        ),
    ),
    "article": Recipe(200, _ARTICLE),
    "long": Recipe(
        200,
        replace(
            _ARTICLE,
            schedule="one_cycle",
            dropout=0,
            smoothing=0.1,
            augmentation=replace(_CROPS_AND_FLIPS, erase=0.25),
        ),
    ),
}


def find_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise MetaDeltaError(f"Unknown recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    return RECIPES[name]


def worker_for(model: str, side: int, inputs: int | None) -> WorkerConfig:
    """Here "resnet18" and its kin mean the networks that are shaped for small images."""
    encoder = small if (small := f"{model}_32px") in SMALL_NETWORKS else model
    if inputs and encoder not in VECTOR_NETWORKS:
        raise MetaDeltaError(f"The data are vectors, and {model} takes images. Use perceptron.")
    return WorkerConfig(
        encoder,
        pretrained=False,
        inputs=inputs,
        levels=((View() if inputs else View(side),),),
        training=Training(stages=None, learning_rate=1e-3),  # For whoever tunes it later.
    )
