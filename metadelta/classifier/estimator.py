"""`FewShotClassifier`."""

import math
import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ..budget.timer import Timer
from ..config import Config, load_config
from ..config.plugins import resolve
from ..data.io.chunks import read_all, vector_length
from ..decoders.prototypes import class_means, membership
from ..errors import MetaDeltaError
from ..training.objectives import OBJECTIVES
from .corrections import read_additions
from .examples import Progress, embed_examples
from .fitting import Fitting
from .head import fit_head, require_inductive
from .inputs import as_pictures, labelled, name_of
from .lifelong import with_new_classes
from .model import Answers, Model
from .review import Review, review
from .storage import load_model, save_model

MAX_EXAMPLES = 50_000  # Labelled and unlabelled together.


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Classify images from a few labelled examples of each class.

    Images are paths, PIL images or arrays; the rows of a matrix are feature vectors. Labels are
    text or numbers, and come back as given.
    An image's answer never depends on the others that are predicted with it.

    Args:
        preset: "default", "fast", "large", "scratch", or another of the presets.
        time_budget: Seconds for `fit`. It uses smaller sizes and fewer encoders to keep to them,
            and spends what is spare on training with distorted copies, where that helps.
        config: A YAML config, in place of the preset.
        learner: The folder of a meta-trained learner, whose encoders are then used.
        image_size: The side at which the encoders see images. By default, each encoder's best.
        adapt: Train the encoders on the examples: "histogram", "prototypical", "contrastive", or
            "classes" for weight transfer.

    Example::

        model = FewShotClassifier().fit(["tom.jpg", "rex.jpg"], ["cat", "dog"])
        model.predict(["who.jpg"])
        model.add(["bugs.jpg"], ["rabbit"]).save("pets.model")
    """

    def __init__(
        self,
        preset: str = "default",
        time_budget: float | None = None,
        *,
        config: str | Path | None = None,
        learner: str | Path | None = None,
        image_size: int | None = None,
        adapt: str | None = None,
    ) -> None:
        self.preset = preset
        self.time_budget = time_budget
        self.config = config
        self.learner = learner
        self.image_size = image_size
        self.adapt = adapt

    def fit(
        self,
        images: Any,
        labels: Any = None,
        unlabelled: Any = None,
        *,
        progress: Progress = lambda _: None,
    ) -> "FewShotClassifier":
        """Learn the classes. With no `labels`, `images` is a folder of class folders or a CSV.

        `unlabelled` images of the same classes, in any proportions, sharpen the boundaries.
        """
        timer = Timer.of(math.inf if self.time_budget is None else self.time_budget)
        pictures, values = labelled(images, labels, fewest_classes=2)
        config = self._config(for_vectors=bool(vector_length(pictures[0])))
        require_inductive(config.decoder.name)
        extra = [] if unlabelled is None else as_pictures(unlabelled)
        if extra and config.decoder.name == "prototypes":
            raise MetaDeltaError("The prototype decoder has no use for unlabelled images.")
        _require_room(len(pictures) + len(extra))
        learner = Path(self.learner) if self.learner else None
        self.model_ = Fitting(
            config, pictures, values, extra, timer, learner, self.image_size, self.adapt
        ).run(progress)
        return self

    def add(
        self, images: Any, labels: Any = None, *, progress: Progress = lambda _: None
    ) -> "FewShotClassifier":
        """Learn new classes, or more of the known ones. The earlier images are not needed.

        An image that the model has already seen takes its new label. With no `labels`, `images`
        is a folder of class folders, a CSV, or a predictions file whose corrected rows are learnt.
        """
        model = self._model()
        if labels is None and isinstance(images, str | os.PathLike):
            images, labels = read_additions(model, Path(images))
        pictures, values = labelled(images, labels, fewest_classes=1)
        if (values.dtype.kind == "U") != (model.classes.dtype.kind == "U"):
            raise MetaDeltaError(
                f"The labels must be like the model's, such as {model.classes[0].item()!r}."
            )
        _require_room(len(model.examples) + len(pictures))
        classes = np.union1d(model.classes, values)
        targets = torch.from_numpy(np.searchsorted(classes, values))

        learner = model.learner
        chunks: Any = read_all(pictures, model.input_shape)
        if model.lifelong and (new := torch.from_numpy(~np.isin(values, model.classes))).any():
            chunks = list(chunks)
            old = class_means(
                model.examples.features.flat().float(), membership(model.examples.labels)
            )
            learner = with_new_classes(
                learner, torch.cat(chunks)[new], targets[new], old, model.lifelong
            )
        names = [name_of(picture, n) for n, picture in enumerate(pictures, len(model.examples))]
        examples = model.examples.renumbered(
            torch.from_numpy(np.searchsorted(classes, model.classes))
        )
        examples = examples.updated_with(embed_examples(learner, chunks, targets, names, progress))

        # Relabelling can leave a class with no image.
        present = torch.bincount(examples.labelled.labels, minlength=len(classes)) > 0
        if present.sum() < 2:
            raise MetaDeltaError("These labels would leave the model with a single class.")
        classes, examples = classes[present.numpy()], examples.renumbered(present.cumsum(0) - 1)
        head = fit_head(examples, learner)
        self.model_ = replace(model, learner=learner, classes=classes, examples=examples, head=head)
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted, in the order of `predict_proba`'s columns."""
        return self._model().classes

    def predict(self, images: Any, *, unknown: Any = None) -> np.ndarray:
        """Return a label for each image; `unknown`, if given, for images of none of the classes."""
        labels = []
        for answers in self.answers(images):
            best = self.classes_[answers.probabilities.argmax(1)]
            if unknown is not None:
                best = np.where(answers.unknown, unknown, best.astype(object))
            labels.append(best)
        return np.concatenate(labels)

    def predict_proba(self, images: Any, *, progress: Progress = lambda _: None) -> np.ndarray:
        """Return calibrated probabilities, of shape (images, classes)."""
        return np.concatenate([part.probabilities for part in self.answers(images, progress)])

    def score_samples(self, images: Any) -> np.ndarray:
        """Return how much each image is like the examples. Low values mean none of the classes."""
        return np.concatenate([part.familiarity for part in self.answers(images)])

    def review(self) -> Review:
        """Each class's leave-one-out accuracy, and the examples that look mislabelled or copied."""
        return review(self._model())

    def save(self, path: str | Path) -> None:
        """Write one self-contained file. A file already there is replaced only by a whole one."""
        parameters = {
            k: os.fspath(v) if isinstance(v, Path) else v for k, v in self.get_params().items()
        }
        save_model(self._model(), parameters, Path(path))

    @classmethod
    def load(cls, path: str | Path, trusted: Collection[str] = ()) -> "FewShotClassifier":
        """Read a saved model. An encoder named `module:name` must be listed in `trusted`."""
        model, parameters = load_model(Path(path), trusted)
        loaded = cls(**parameters)
        loaded.model_ = model
        return loaded

    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def answers(self, images: Any, progress: Progress = lambda _: None) -> Iterator[Answers]:
        """Stream probabilities and `unknown` scores, a chunk of images at a time."""
        return self._model().answer_all(as_pictures(images), progress)

    def _config(self, for_vectors: bool) -> Config:
        if self.image_size is not None and not 16 <= self.image_size <= 1024:
            raise MetaDeltaError(f"image_size must be from 16 to 1024, not {self.image_size}.")
        if self.learner and self.image_size:
            raise MetaDeltaError(
                "A meta-trained learner keeps its own sizes. Leave out image_size."
            )
        if self.adapt:
            resolve("objective", self.adapt, OBJECTIVES)
        preset = None if self.preset == "default" else self.preset
        if self.config:
            return load_config(preset, Path(self.config))
        return load_config(preset or ("vectors" if for_vectors else "default"))


def _require_room(count: int) -> None:
    if count > MAX_EXAMPLES:
        raise MetaDeltaError(
            f"A model holds up to {MAX_EXAMPLES:,} images, not {count:,}. Use fewer."
        )
