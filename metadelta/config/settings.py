"""Every setting, with its default and meaning."""

import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml

from ..errors import MetaDeltaError
from ..system.files import write_text
from ..system.hardware import Precision
from .plugins import is_plugin
from .schema import AtLeast, plain

Count = Annotated[int, AtLeast(0)]
Positive = Annotated[int, AtLeast(1)]
Amount = Annotated[float, AtLeast(0)]
Weight = Annotated[float, AtLeast(1e-6)]
ProtocolName = Literal["cross-domain", "aaai2021", "neurips2021"]
Schedule = Literal["constant", "one_cycle", "steps"]
EnsembleName = Literal["fusion", "weighted_fusion", "best", "vote", "stacker"]


@dataclass(frozen=True)
class View:
    """One way of showing an image to an encoder. The features of several views are averaged."""

    size: Annotated[int, AtLeast(16)] | None = None  # In pixels;
    scale: Weight | None = None  # or as a multiple of the image's; or else the encoder's own.
    flip: bool = False

    def side(self, image_side: int) -> int | None:
        return self.size or (round(self.scale * image_side) if self.scale else None)

    def __str__(self) -> str:
        size = f"{self.size} px" if self.size else f"×{self.scale:g}" if self.scale else "own size"
        return size + " flipped" * self.flip


Views = Annotated[tuple[View, ...], AtLeast(1)]


@dataclass(frozen=True)
class Augmentation:
    """The largest random change of each kind. Lengths are shares of the image's side."""

    shift: Amount = 0.1
    zoom: Amount = 0.15
    degrees: Amount = 0.0
    shear: Amount = 0.0
    flip: bool = True
    perspective: Amount = 0.0
    elastic: Amount = 0.0  # The deviation of a smooth random displacement.
    thickness: Amount = 0.0  # Of strokes: 1 is a pixel on each side.
    erase: Amount = 0.0  # The side of a square that is blanked.


@dataclass(frozen=True)
class Training:
    objective: str = "classes"
    stages: Positive | None = 1  # How many of the last stages train; None is all.
    rotation: Amount = 1.0  # The weight of the rotation loss.
    classes: Annotated[int, AtLeast(2)] = 32  # A batch has this many classes,
    images: Positive = 2  # and this many images of each.
    accumulate: Positive = 1  # Batches a step. Short plans use fewer, to leave enough steps.
    learning_rate: Amount = 1e-4
    head_learning_rate: Amount = 1e-3
    schedule: Schedule = "constant"
    optimiser: Literal["adam", "sgd"] = "adam"
    momentum: Amount = 0.9
    weight_decay: Amount = 0.0
    dropout: Amount = 0.0  # Before the class head.
    smoothing: Amount = 0.0  # Of the class labels.
    clip: Weight = 1.0
    augmentation: Augmentation | None = Augmentation()
    min_batches: Positive = 200  # With time for fewer, the worker is not worth training.
    max_batches: Count = 20_000
    rounds: Positive = 4  # Each ends with a validation.
    patience: Positive | None = 1  # Stop after this many rounds in a row with no clear gain.


@dataclass(frozen=True)
class Adaptation:
    """Training on one task's support set, or on the examples that `fit` is given."""

    steps: Count = 0
    always: bool = False  # Otherwise only in runs, and only if validation shows a clear gain.
    objective: str = "contrastive"
    layers: Literal["normalisation", "all"] = "normalisation"  # Which of the stages' layers train.
    stages: Positive | None = 2
    learning_rate: Amount = 2e-3
    schedule: Schedule = "constant"
    images: Positive = 64  # The most support images a step.
    augmentation: Augmentation | None = Augmentation()
    grown: Count = 0  # Train on a fixed set of so many distorted copies, not on new ones each step,
    generated: Amount = 0.0  # and on this ratio to them of images from a conditional GAN.
    min_shots: Positive = 1  # With fewer images a class, the encoder stays as it is.
    patience: Positive | None = None  # Stop when support accuracy has stalled for so many steps.


@dataclass(frozen=True)
class WorkerConfig:
    encoder: str
    pretrained: bool = True
    weights: str | None = None  # A timm weights file, or the folder from 'metadelta pretrain'.
    inputs: Positive | None = None  # The length of its vectors, if it takes those for images.
    blocks: Annotated[dict[str, Weight], AtLeast(1)] = field(default_factory=lambda: {"final": 1.0})
    weight: Weight = 1.0  # The worker's share when features are fused.
    levels: Annotated[tuple[Views, ...], AtLeast(1)] = ((View(),),)  # Cheapest first.
    min_image_size: Count = 0  # The worker takes part only for images in this range.
    max_image_size: Positive | None = None
    whitening_images: Count = 1500  # The most training images to learn a whitening from.
    training: Training = Training()
    adaptation: Adaptation = Adaptation()
    for_drawings: bool = False  # As a challenger, it is for line drawings only, and trusted there.

    def takes(self, image_size: int) -> bool:
        return self.min_image_size <= image_size <= (self.max_image_size or image_size)


@dataclass(frozen=True)
class DecoderConfig:
    name: str = "self_training"
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Validation:
    decoder: DecoderConfig = field(default_factory=lambda: DecoderConfig("ridge"))
    max_images: Positive = 2000
    max_tasks: Annotated[int, AtLeast(4)] = 600


@dataclass(frozen=True)
class Lifelong:
    """Few-Shot Lifelong Learning: `fit` trains the encoder, and `add` a small part of it."""

    epochs: Positive = 10  # Of base training.
    share: Amount = 0.1  # Of each layer's weights, the smallest, that new classes may change.
    pull: Amount = 5.0  # The weight of the L1 pull to the previous weights.
    steps: Positive = 30
    learning_rate: Amount = 1e-4


@dataclass(frozen=True)
class WorkerPlan:
    views: Views
    whitening_images: Count = 0
    batches: Count = 0


@dataclass(frozen=True)
class Plan:
    """What the timer chose. A config that holds a plan is run without measuring again."""

    workers: Annotated[dict[str, WorkerPlan], AtLeast(1)]
    loaded_tasks: Count = 0
    validation_images: Count = 0
    validation_tasks: Count = 0
    adaptation_tasks: Count = 0  # Validation tasks on which to try adaptation; 0 rules it out.
    closing_seconds: Amount = 0.0  # Kept back from training, for the ensemble and meta-testing.


@dataclass(frozen=True)
class Config:
    workers: Annotated[dict[str, WorkerConfig], AtLeast(1)]
    max_workers: Positive | None = None  # Use only the first few.
    # Trained on the examples by `fit`, if a time budget has room, and kept where they help.
    challengers: dict[str, WorkerConfig] = field(default_factory=dict)
    decoder: DecoderConfig = field(default_factory=DecoderConfig)
    validation: Validation = field(default_factory=Validation)
    # The first is the incumbent, which the others must clearly beat.
    ensembles: Annotated[tuple[EnsembleName, ...], AtLeast(1)] = (
        "fusion",
        "weighted_fusion",
        "stacker",
        "vote",
        "best",
    )
    time_budget: Weight = 1800.0
    protocol: ProtocolName = "cross-domain"
    tasks: Positive | None = None  # For each test data set. None is the protocol's number.
    seed: Count = 93
    devices: tuple[str, ...] = ()  # Empty is every GPU, or the CPU where there is none.
    precision: Precision = "auto"
    cache_megabytes: Count = 1024
    lifelong: Lifelong | None = None
    plan: Plan | None = None
    provenance: dict[str, Any] = field(default_factory=dict)  # Versions and hardware; not read.

    def __post_init__(self) -> None:
        for name in self.workers | self.challengers:
            if not re.fullmatch(r"[\w-]+", name):  # Names become file names.
                raise ValueError(
                    f"the worker name {name!r} may hold only letters, digits, - and _."
                )
        if self.plan and (strangers := set(self.plan.workers) - set(self.workers)):
            raise ValueError(f"the plan names {min(strangers)}, which is not among the workers.")

    @property
    def plugins(self) -> set[str]:
        """The user's own code that this config names."""
        names = {self.decoder.name, self.validation.decoder.name}
        for worker in self.workers.values():
            names |= {worker.encoder, worker.training.objective, worker.adaptation.objective}
        return set(filter(is_plugin, names))

    def active_workers(self, image_size: int) -> dict[str, WorkerConfig]:
        """Those that take part in a run on images of this size."""
        if self.plan:
            return {name: self.workers[name] for name in self.plan.workers}
        active = [
            (name, worker) for name, worker in self.workers.items() if worker.takes(image_size)
        ]
        if not active:
            raise MetaDeltaError(f"No worker of the config takes images of {image_size} px.")
        return dict(active[: self.max_workers])

    def seed_of(self, worker: str) -> int:
        return self.seed + zlib.crc32(worker.encode())

    def save(self, path: Path) -> None:
        write_text(path, yaml.safe_dump(plain(self), sort_keys=False, default_flow_style=None))
