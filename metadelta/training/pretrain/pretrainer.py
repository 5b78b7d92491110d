"""One encoder's training: rounds of the shared loop, each ending in a measurement."""

import copy
import hashlib
import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...config import Precision, Training, WorkerConfig
from ...config.schema import plain
from ...data.batches import Batch, draw_batches, shuffled_batches
from ...data.datasets import group_rows
from ...decoders.prototypes import class_means, membership
from ...encoders import Encoder, FrozenEncoder, build_encoder
from ...encoders.vectors import learn_scales
from ...encoders.weights import group, grouped, load_metadata, load_weights, save_weights
from ...errors import MetaDeltaError
from ..loop import Trainer
from ..objectives import ClassesAndRotation
from ..rounds import Rounds

_MIN_ROUNDS = 8  # Fewer points make no curve.
_MAX_ROUND_SECONDS = 120  # A crash loses at most one round.
_ROUND_IMAGES = 500  # Validation images for a point of the curve. The last point takes them all.
_PROTOTYPE_IMAGES_PER_CLASS = 10
_IMAGES_AT_ONCE = 256


@dataclass(frozen=True)
class Point:
    """Accuracies are on the validation images."""

    epochs: float
    loss: float
    top1: float
    top5: float


@dataclass
class Pretrainer:
    worker: WorkerConfig
    training: Training  # With `patience`, the best round's weights are kept; else the last's.
    examples: Batch
    validation: Batch
    epochs: float
    seconds: float
    device: torch.device
    precision: Precision = "auto"
    seed: int = 0
    checkpoint: Path | None = None  # Written after each round, and carried on from if it exists.

    curve: list[Point] = field(default_factory=list)
    _best: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._encoder = build_encoder(self.worker, self.seed)
        if self.worker.inputs:
            learn_scales(self._encoder, self.examples.images)
        size = min(self.training.classes * self.training.images, len(self.examples.labels))
        self._batches_per_epoch = len(self.examples.labels) / size
        self._trainer = Trainer(
            self._encoder,
            self.training,
            view=self.worker.levels[0][0],
            classes=int(self.examples.labels.max()) + 1,
            batches=math.ceil(self.epochs * self._batches_per_epoch),
            device=self.device,
            precision=self.precision,
            seed=self.seed,
        )
        order = np.random.default_rng(0).permutation(len(self.validation.labels))
        self._sample = self.validation[torch.from_numpy(order[:_ROUND_IMAGES])]
        if self.checkpoint and self.checkpoint.exists():
            self._resume(self.checkpoint)

    def run(self, observe: Callable[[Point], None] = lambda _: None) -> Encoder:
        """Train, and return the encoder. `observe` gets each round's point of the curve."""
        seconds = self.seconds - self._closing_seconds()
        if seconds <= 0:
            raise MetaDeltaError(f"The time budget is too small. Add {10 - seconds:.0f} s or more.")

        def validate(loss: float) -> bool:
            is_best = self._end_round(loss)
            observe(self.curve[-1])
            return is_best

        patience, epoch = self.training.patience, self._batches_per_epoch
        rounds = Rounds(validate, _MIN_ROUNDS, patience, epoch, _MAX_ROUND_SECONDS)
        self._trainer.run(self._batches(), seconds, rounds)
        if self._best:
            self._trainer.restore(self._best)
        self.curve.append(self._measure(self.validation, self.curve[-1].loss if self.curve else 0))
        self._encoder.zero_grad()
        return self._encoder.eval().cpu()

    def _batches(self) -> Iterator[Batch]:
        ways, each, seed = self.training.classes, self.training.images, [self.seed, len(self.curve)]
        if isinstance(self._trainer.objective, ClassesAndRotation):
            return shuffled_batches(self.examples, ways * each, seed)
        classes = self.examples.by_class()
        return draw_batches(classes, ways, max(each, ways * each // len(classes)), seed)

    def _closing_seconds(self) -> float:
        """The time for the last round's measurement, and the one on all the validation images."""
        if math.isinf(self.seconds):
            return 0
        few, embed = self._sample.images[:_IMAGES_AT_ONCE], self._embedder()
        images = len(self.validation.labels) + len(self._sample.labels) + len(few)
        if not isinstance(self._trainer.objective, ClassesAndRotation):
            images += 2 * len(self._prototype_examples.labels)
        # This first call also pays for warming up, which is margin enough.
        start = time.monotonic()
        embed(few)
        return (time.monotonic() - start) / len(few) * images + 1

    def _end_round(self, loss: float) -> bool:
        if not math.isfinite(loss):
            raise MetaDeltaError(f"The loss became {loss}. Try the recipe one_cycle.")
        point = self._measure(self._sample, loss)
        is_best = all(point.top1 > earlier.top1 for earlier in self.curve)
        self.curve.append(point)
        if self.training.patience and is_best:
            self._best = copy.deepcopy(self._trainer.state())
        if self.checkpoint:
            facts = {"course": self._identity, "curve": json.dumps(list(map(asdict, self.curve)))}
            states = grouped({"now": self._trainer.state(), "best": self._best})
            save_weights(states, self.checkpoint, facts)
        return is_best

    def _resume(self, checkpoint: Path) -> None:
        facts, states = load_metadata(checkpoint), load_weights(checkpoint)
        if facts.get("course") != self._identity:
            raise MetaDeltaError(
                f"{checkpoint} is from other data or settings. Repeat the first command's."
            )
        self._trainer.restore(group(states, "now"))
        self._best = group(states, "best")
        self.curve = [Point(**point) for point in json.loads(facts["curve"])]

    @cached_property
    def _identity(self) -> str:
        """All that must stay the same for a checkpoint to count. The data count by content."""
        digest = hashlib.sha256()
        for tensor in (*vars(self.examples).values(), *vars(self.validation).values()):
            for part in tensor.split(_IMAGES_AT_ONCE):
                digest.update(part.cpu().contiguous().numpy())
        data = [digest.hexdigest(), self.seed]
        return json.dumps([self.worker.encoder, plain(self.training), self.epochs, data])

    @torch.no_grad()
    def _measure(self, validation: Batch, loss: float) -> Point:
        """By the class head; with an objective that has none, by the nearest class mean."""
        embed, objective = self._embedder(), self._trainer.objective
        if isinstance(objective, ClassesAndRotation):
            score: Callable[[Tensor], Tensor] = copy.deepcopy(objective.class_head).cpu()
        else:
            shown = self._prototype_examples
            means = class_means(F.normalize(embed(shown.images)), membership(shown.labels.cpu()))
            score = partial(F.linear, weight=F.normalize(means))
        guesses = torch.cat(
            [
                score(embed(part)).argsort(1, descending=True)[:, :5]
                for part in validation.images.split(_IMAGES_AT_ONCE)
            ]
        )
        hits = (guesses == validation.labels.cpu()[:, None]).double()
        epochs = self._trainer.done / self._batches_per_epoch
        return Point(epochs, loss, float(hits[:, 0].mean()), float(hits.sum(1).mean()))

    @cached_property
    def _prototype_examples(self) -> Batch:
        by_class = group_rows(self.examples.labels.cpu().numpy())
        return self.examples[
            torch.from_numpy(np.concatenate([r[:_PROTOTYPE_IMAGES_PER_CLASS] for r in by_class]))
        ]

    def _embedder(self) -> Callable[[Tensor], Tensor]:
        frozen = FrozenEncoder(self._encoder, self.device, self.precision)
        return lambda images: frozen(images, self.worker.levels[0]).flat()
