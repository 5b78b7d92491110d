"""`pretrain`: from files of labelled examples to a folder that holds an encoder."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ..config import Augmentation, DecoderConfig, WorkerConfig
from ..data.convert import require_free
from ..data.io.chunks import vector_length
from ..data.io.images import Picture
from ..data.sources import read_source
from ..encoders.encoder import PRETRAINED_MEMBER, Encoder
from ..errors import MetaDeltaError
from ..system.devices import first_device
from ..system.files import remove_scratch_files, write_json
from ..training.pretrain.data import decode, resident
from ..training.pretrain.pretrainer import Point, Pretrainer
from ..training.pretrain.recipes import find_recipe, worker_for
from .learner import Learner
from .member import Member
from .storage import MANIFEST, save_learner

CURVE = "curve.json"
CHECKPOINT = "checkpoint.safetensors"

_HELD_OUT_EVERY = 10

Examples = list[tuple[Picture, str]]


@dataclass(frozen=True)
class Pretraining:
    data: Path
    out: Path
    model: str = "resnet18"
    recipe: str = "one_cycle"
    objective: str = "classes"
    validation: Path | None = None  # Without it, a tenth of each class is held out.
    epochs: float | None = None  # None is the recipe's.
    patience: int | None = None
    image_size: int = 32
    flip: bool = True
    deadline: float = math.inf  # Training ends by then, by `time.time()`.
    resume: bool = False
    devices: Sequence[str] = ()
    seed: int = 0


def pretrain(
    request: Pretraining, observe: Callable[[Point], None] = lambda _: None
) -> list[Point]:
    """Return the curve. Its last point is the finished encoder's, on all the validation images."""
    out, recipe = request.out, find_recipe(request.recipe)
    _require_fitting_folder(out, request.resume)
    device = torch.device(first_device(request.devices))
    examples, held_out = _read(request)
    if len(classes := sorted({label for _, label in examples})) < 2 or not held_out:
        raise MetaDeltaError(f"{request.data} needs 2 or more classes, with 2 or more images each.")
    length = vector_length(examples[0][0])
    worker = worker_for(request.model, request.image_size, length)
    shape = (length,) if length else (3, request.image_size, request.image_size)
    training = replace(
        recipe.training,
        objective=request.objective,
        patience=request.patience,
        augmentation=replace(recipe.training.augmentation or Augmentation(), flip=request.flip),
    )
    out.mkdir(parents=True, exist_ok=True)
    pretrainer = Pretrainer(
        worker,
        training,
        resident(decode(examples, classes, shape, out), device),
        resident(decode(held_out, classes, shape, out), device),
        request.epochs or recipe.epochs,
        request.deadline - time.time(),
        device,
        seed=request.seed,
        checkpoint=out / CHECKPOINT,
    )
    learner = as_learner(worker, pretrainer.run(observe))
    write_json(out / CURVE, {"model": worker.encoder, "curve": list(map(asdict, pretrainer.curve))})
    save_learner(learner, out)
    (out / CHECKPOINT).unlink(missing_ok=True)
    return pretrainer.curve


def as_learner(worker: WorkerConfig, encoder: Encoder) -> Learner:
    """A learner whose one member is this encoder."""
    member = Member(worker, encoder, worker.levels[0])
    return Learner.fused({PRETRAINED_MEMBER: member}, DecoderConfig())


def _require_fitting_folder(out: Path, resume: bool) -> None:
    if (out / MANIFEST).exists():
        raise MetaDeltaError(f"{out} holds a finished encoder. Choose another --out.")
    if (out / CHECKPOINT).exists() and not resume:
        raise MetaDeltaError(f"{out} holds unfinished training. Add --resume to carry on.")
    if resume and out.is_dir():
        remove_scratch_files(out)
    if not (out / CHECKPOINT).exists():
        require_free(out)


def _read(request: Pretraining) -> tuple[Examples, Examples]:
    examples = read_source(request.data, allow_vectors=True).examples
    if request.validation:
        return examples, read_source(request.validation, allow_vectors=True, split="test").examples
    training: Examples = []
    held_out: Examples = []
    seen: dict[str, int] = {}
    for row in np.random.default_rng(0).permutation(len(examples)):
        label = examples[row][1]
        seen[label] = seen.get(label, 0) + 1
        (held_out if seen[label] % _HELD_OUT_EVERY == 2 else training).append(examples[row])
    return training, held_out
