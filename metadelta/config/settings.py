"""Every setting, with its default and meaning."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median_low
from typing import Annotated, Any, Literal, cast

from ..errors import MetaDeltaError
from ..system.hardware import Precision
from ..system.yaml_files import write_yaml
from .plugins import is_plugin
from .schema import AtLeast, Count, Positive, plain

Amount = Annotated[float, AtLeast(0)]
Weight = Annotated[float, AtLeast(1e-6)]
ProtocolName = str  # A name that `data.protocols.PROTOCOLS` knows. It refuses any other.
Schedule = Literal["constant", "one_cycle", "steps"]
EnsembleName = Literal["fusion", "weighted_fusion", "best", "vote", "stacker"]

WORKER_GROUPS = ("workers", "challengers")
INDUCTIVE_DECODERS = ("prototypes", "simpleshot", "linear_head", "ridge", "gaussian_ridge")
# These encoders start from random weights, unless a worker gives `weights`.
NETWORKS_WITHOUT_WEIGHTS = (
    "conv4",
    "lenet5_32px",
    "alexnet_32px",
    "vgg16_32px",
    "vgg19_32px",
    "googlenet_32px",
    "resnet18_32px",
    "resnet34_32px",
    "perceptron",
)


@dataclass(frozen=True)
class View:
    """One way of showing an image to an encoder. The features of several views are averaged.

    A view has a `size` or a `scale`. With neither, it has the encoder's own size.
    """

    size: Annotated[int, AtLeast(16)] | None = None  # The side in pixels.
    scale: Weight | None = None  # The side as a multiple of the image's side.
    flip: bool = False  # Mirror the image from left to right.

    def side(self, image_side: int) -> int | None:
        """The side in pixels, or None for the encoder's own."""
        return self.size or (round(self.scale * image_side) if self.scale else None)

    def __str__(self) -> str:
        size = f"{self.size} px" if self.size else f"×{self.scale:g}" if self.scale else "own size"
        return f"{size} flipped" if self.flip else size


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
    elastic: Amount = 0.0  # The standard deviation of a smooth random displacement.
    thickness: Amount = 0.0  # The change in the width of strokes; 1 is a pixel on each side.
    erase: Amount = 0.0  # The side of a square that is blanked.


@dataclass(frozen=True)
class Training:
    """Meta-training of a worker's encoder on the training classes."""

    objective: str = "classes"
    stages: Positive | None = 1  # How many of the last stages train; None is all.
    # Above 0, a copy of those stages trains beside the frozen ones, on cached activations. Its
    # features get this weight, where the worker's frozen features have 1.
    tuned_weight: Amount = 0.0
    reuse: Positive = 4  # The copy sees each cached activation in this many batches, on average.
    tokens: Positive | None = None  # The copy trains on so many of a transformer's patches.
    rotation: Amount = 1.0  # The weight of the rotation loss.
    classes: Annotated[int, AtLeast(2)] = 32  # The number of classes in a batch.
    images: Positive = 2  # The number of images of each class in a batch.
    accumulate: Positive = 1  # Batches per optimiser step. Short plans use fewer.
    learning_rate: Amount = 1e-4
    head_learning_rate: Amount = 1e-3
    schedule: Schedule = "constant"
    optimiser: Literal["adam", "sgd"] = "adam"
    momentum: Amount = 0.9  # For Adam, this is the first beta.
    weight_decay: Amount = 0.0
    dropout: Amount = 0.0  # The dropout rate before the class head.
    smoothing: Amount = 0.0  # The amount of label smoothing.
    clip: Weight = 1.0  # The gradient's norm is clipped to this.
    augmentation: Augmentation | None = Augmentation()
    min_batches: Positive = 200  # With time for fewer batches, the worker is not trained.
    max_batches: Count = 20_000  # 0 rules out training.
    rounds: Positive = 4  # Each round of training ends with a validation.
    patience: Positive | None = 1  # Stop after this many rounds in a row with no clear gain.


@dataclass(frozen=True)
class Adaptation:
    """Training on one task's support set, or on the examples that `fit` is given."""

    steps: Count = 0  # 0 rules out adaptation.
    always: bool = False  # If false, only runs adapt, and only where validation shows a gain.
    objective: str = "contrastive"
    # Which layers train. A "tail" trains as in meta-training, by the worker's `training` settings.
    layers: Literal["normalisation", "all", "tail"] = "normalisation"
    stages: Positive | None = 2  # How many of the last stages train; None is all.
    learning_rate: Amount = 2e-3
    schedule: Schedule = "constant"
    images: Positive = 64  # A step uses at most this many support images.
    augmentation: Augmentation | None = Augmentation()
    grown: Count = 0  # The size of a fixed set of distorted copies; 0 distorts anew at each step.
    generated: Amount = 0.0  # Images from a conditional GAN are added, as a share of `grown`.
    min_shots: Positive = 1  # With fewer images per class, the encoder stays as it is.
    max_shots: Positive | None = None  # So it does if a typical class has more.
    patience: Positive | None = None  # Stop when support accuracy has stalled for so many steps.

    def suits(self, shots: Sequence[int]) -> bool:
        """Whether to train on classes of these sizes."""
        return max(shots) >= self.min_shots and median_low(shots) <= (self.max_shots or math.inf)


@dataclass(frozen=True)
class WorkerConfig:
    """One encoder, with the features that it gives and how it trains."""

    encoder: str  # A timm name, one of our small networks, or `module:name`.
    # By default this is true wherever there are weights to start from.
    pretrained: bool = cast(bool, None)
    weights: str | None = None  # A timm weights file, or the folder from 'metadelta pretrain'.
    inputs: Positive | None = None  # The length of the input vectors, where they are not images.
    # Each feature block has a weight within the worker.
    blocks: Annotated[dict[str, Weight], AtLeast(1)] = field(default_factory=lambda: {"final": 1.0})
    weight: Weight = 1.0  # The worker's share when features are fused.
    # A fitted model asks its workers in stages, from 1 up, until it is sure. None is the last.
    cascade_stage: Positive | None = None
    # The planner chooses one of these lists of views. The cheapest comes first.
    levels: Annotated[tuple[Views, ...], AtLeast(1)] = ((View(),),)
    gpu_levels: tuple[Views, ...] = ()  # Further levels, for runs whose workers are all on GPUs.
    min_image_size: Count = 0  # The worker takes part only for images in this range.
    max_image_size: Positive | None = None
    whitening_images: Count = 1500  # The whitening is learnt from at most this many images.
    training: Training = Training()
    adaptation: Adaptation = Adaptation()
    for_drawings: bool = False  # This challenger is for line drawings, and is kept unless worse.

    def __post_init__(self) -> None:
        if self.pretrained is None:
            has_weights = bool(self.weights) or self.encoder not in NETWORKS_WITHOUT_WEIGHTS
            object.__setattr__(self, "pretrained", has_weights)

    def on_gpu(self) -> "WorkerConfig":
        """This worker with its `gpu_levels` above its other levels."""
        return replace(self, levels=self.levels + self.gpu_levels, gpu_levels=())

    def takes(self, image_size: int) -> bool:
        """Whether the worker takes part for images of this side."""
        return self.min_image_size <= image_size <= (self.max_image_size or image_size)


@dataclass(frozen=True)
class DecoderConfig:
    """A built-in decoder or `module:name`, and its keyword arguments."""

    name: str = "self_training"
    options: dict[str, Any] = field(default_factory=dict)
    inductive: bool = False  # Use the decoder's form that answers each query on its own.

    @property
    def setting(self) -> Literal["inductive", "transductive"]:
        """A decoder that is shown all the queries is transductive, unless it is known not to be."""
        return "inductive" if self.inductive or self.name in INDUCTIVE_DECODERS else "transductive"


@dataclass(frozen=True)
class Validation:
    """The tasks on held-out classes by which checkpoints and ensembles are chosen."""

    decoder: DecoderConfig = field(default_factory=lambda: DecoderConfig("ridge"))
    max_images: Positive = 2000
    max_tasks: Annotated[int, AtLeast(4)] = 600


@dataclass(frozen=True)
class Lifelong:
    """Few-Shot Lifelong Learning: `fit` trains the encoder, and `add` a small part of it."""

    epochs: Positive = 10  # The length of base training.
    share: Amount = 0.1  # New classes may change this share of each layer's weights, the smallest.
    pull: Amount = 5.0  # The weight of the L1 penalty on moving from the previous weights.
    steps: Positive = 30  # The number of steps for each addition of classes.
    learning_rate: Amount = 1e-4


@dataclass(frozen=True)
class WorkerPlan:
    """One worker's part of a plan."""

    views: Views
    whitening_images: Count = 0
    batches: Count = 0
    deep: bool = False  # Its tuned copy has all but the first stage, and no activation is reused.
    seconds: Amount = 0.0  # Its training is expected to take so long,
    finishing_seconds: Amount = 0.0  # and this part of that comes after the last batch.

    def training(self, worker: WorkerConfig) -> Training:
        """The worker's settings under this plan."""
        settings = replace(worker.training, max_batches=self.batches)
        if not self.deep:
            return settings
        # Early layers are the most general, and a high rate wrecks them.
        rate = settings.learning_rate / 3
        return replace(settings, stages=None, reuse=1, tokens=None, learning_rate=rate)


@dataclass(frozen=True)
class Plan:
    """What the planner chose. A config that holds a plan is run without measuring again."""

    workers: Annotated[dict[str, WorkerPlan], AtLeast(1)]
    loaded_tasks: Count = 0  # The number of training tasks that are read into the image pool.
    validation_images: Count = 0
    validation_tasks: Count = 0
    adaptation_tasks: Count = 0  # Adaptation is tried on this many tasks; 0 rules it out.
    closing_seconds: Amount = 0.0  # Training leaves this time for the ensemble and meta-testing.


@dataclass(frozen=True)
class Config:
    """All the settings of a run or a fit. `load_config` reads one from YAML."""

    workers: Annotated[dict[str, WorkerConfig], AtLeast(1)]
    max_workers: Positive | None = None  # Only the first so many workers take part.
    # `fit` trains these on the examples if its time budget has room, and keeps those that help.
    challengers: dict[str, WorkerConfig] = field(default_factory=dict)
    decoder: DecoderConfig = field(default_factory=DecoderConfig)
    validation: Validation = field(default_factory=Validation)
    # The first ensemble is chosen unless another is significantly better on validation.
    ensembles: Annotated[tuple[EnsembleName, ...], AtLeast(1)] = (
        "fusion",
        "weighted_fusion",
        "stacker",
        "vote",
        "best",
    )
    time_budget: Weight = 1800.0  # Wall-clock seconds from start to exit.
    protocol: ProtocolName = "cross-domain"
    tasks: Positive | None = None  # Tasks for each test data set; None is the protocol's number.
    seed: Count = 93
    devices: tuple[str, ...] = ()  # Empty is every GPU, or the CPU where there is none.
    precision: Precision = "auto"
    cache_megabytes: Count = 1024  # The memory for the features of images seen before.
    lifelong: Lifelong | None = None
    plan: Plan | None = None
    # A run records its versions and hardware here. A file with this key counts as saved by a run.
    provenance: dict[str, Any] = field(default_factory=dict)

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
        for worker in (*self.workers.values(), *self.challengers.values()):
            names |= {worker.encoder, worker.training.objective, worker.adaptation.objective}
        return set(filter(is_plugin, names))

    def active_workers(self, image_size: int) -> dict[str, WorkerConfig]:
        """The workers that take part in a run on images of this size."""
        if self.plan:
            return {name: self.workers[name] for name in self.plan.workers}
        active = [
            (name, worker) for name, worker in self.workers.items() if worker.takes(image_size)
        ]
        if not active:
            raise MetaDeltaError(f"No worker of the config takes images of {image_size} px.")
        return dict(active[: self.max_workers])

    def seed_of(self, worker: str) -> int:
        """Each worker has a seed of its own, whichever others take part."""
        return self.seed + zlib.crc32(worker.encode())

    def save(self, path: Path) -> None:
        """Write every setting as YAML, which `load_config` reads back."""
        write_yaml(path, plain(self), compact=True)
