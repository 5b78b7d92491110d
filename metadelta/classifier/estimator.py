"""`FewShotClassifier`."""

import math
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from ..budget.timer import Timer
from ..data.io.chunks import vector_length
from ..data.io.images import Picture
from ..data.sources import Split
from ..errors import MetaDeltaError
from ..features import Features
from .corrections import read_additions
from .editing import renamed, with_calibration, with_examples, without
from .examples import Progress
from .fitting import Fitting
from .inputs import as_labels, as_pictures, labelled, like_classes
from .matrices import Columns, checked_examples, checked_rows, is_matrix
from .model import Answers, Model, Neighbour
from .review import Review, review
from .settings import FitSettings, load_fit_config, stated_time_budget
from .storage import load_model, save_model
from .suggesting import suggest

if TYPE_CHECKING:
    from .evaluation import Evaluation

MAX_EXAMPLES = 50_000  # Labelled and unlabelled together.


class FewShotClassifier(
    ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Classify images from a few labelled examples of each class.

    Images are paths, PIL images or arrays; the rows of a matrix are feature vectors. Labels are
    text or numbers, and come back as given.
    An image's answer never depends on the others that are predicted with it.

    Args:
        preset: "default", "fast", "large", "scratch", or another of the presets.
        time_budget: Seconds for `fit`, in place of those that `config` states. It uses smaller
            sizes and fewer encoders to keep to them, and trains with what is spare, if that helps.
        config: A YAML config, in place of the preset.
        learner: The folder of a meta-trained learner, whose encoders are then used.
        image_size: The side at which the encoders see images. By default, each encoder's best.
        adapt: Train the encoders on the examples: "histogram", "prototypical", "contrastive", or
            "classes" for weight transfer.
        device: Where the encoders run, such as "cpu" or "cuda:1". By default, on the config's
            devices, or else on every GPU. It is not saved with the model.

    The examples are the support set of an inductive decoder:

    >>> model = FewShotClassifier().fit([[1, 50], [2, 60], [8, 10], [9, 20]], list("aabb"))
    >>> model.add([[9, 90]], ["c"]).predict([[1.5, 55], [9, 95]]).tolist()
    ['a', 'c']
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
        device: str | None = None,
    ) -> None:
        self.preset = preset
        self.time_budget = time_budget
        self.config = config
        self.learner = learner
        self.image_size = image_size
        self.adapt = adapt
        self.device = device

    def fit(
        self,
        images: Any,
        y: Any = None,
        unlabelled: Any = None,
        *,
        labels: Any = None,
        progress: Progress = lambda _: None,
    ) -> "FewShotClassifier":
        """Learn the classes from images and their labels, which are given as `y` or `labels`.

        With no labels, `images` is a folder of class folders or a CSV. `unlabelled` images of the
        same classes, in any proportions, sharpen the boundaries.
        """
        file = Path(self.config) if self.config else None
        seconds = stated_time_budget(file) if self.time_budget is None else self.time_budget
        timer = Timer.of(math.inf if seconds is None else seconds)
        labels, columns = y if labels is None else labels, Columns()
        if is_matrix(images):
            images, labels = checked_examples(columns, images, labels)
            if is_matrix(unlabelled):
                unlabelled = checked_rows(columns, unlabelled)
        pictures, values = labelled(images, labels, fewest_classes=2)
        extra = [] if unlabelled is None else as_pictures(unlabelled)
        _require_room(len(pictures) + len(extra))
        settings = self._settings(bool(vector_length(pictures[0])), has_unlabelled=bool(extra))
        model = Fitting(settings.on(self.device), pictures, values, extra, timer).run(progress)
        names = tuple(getattr(columns, "feature_names_in_", ()))
        self.model_ = replace(model, devices=settings.config.devices, columns=names)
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
        pictures, values = self._labelled(images, labels, "train")
        _require_room(len(model.examples) + len(pictures))
        self.model_ = with_examples(model, pictures, values, progress)
        return self

    def rename(self, names: Mapping[Any, Any]) -> "FewShotClassifier":
        """Give classes new names, as {old: new}. A name that exists already merges the two.

        >>> model = FewShotClassifier().fit([[0], [1], [9]], ["cat", "kitten", "dog"])
        >>> model.rename({"kitten": "cat"}).classes_.tolist()
        ['cat', 'dog']
        """
        self.model_ = renamed(self._model(), names)
        return self

    def remove(self, classes: Any = (), images: Any = ()) -> "FewShotClassifier":
        """Forget whole classes, or single examples. The other examples' images are not needed.

        An example is given by its path, which need not exist any more, by its name in `review`,
        or as the image itself. A class goes with its last example.

        >>> model = FewShotClassifier().fit([[0], [1], [5], [9]], list("aabc"))
        >>> model.remove(classes=["b"], images=["image 0"]).classes_.tolist()
        ['a', 'c']
        """
        is_name = isinstance(images, str | os.PathLike) and not Path(images).is_dir()
        pictures = as_pictures([images] if is_name else self._checked(images))
        self.model_ = without(self._model(), as_labels(classes).tolist(), pictures)
        return self

    def calibrate(
        self,
        images: Any,
        labels: Any = None,
        others: Any = None,
        *,
        progress: Progress = lambda _: None,
    ) -> "FewShotClassifier":
        """Fit the confidence and the `unknown` threshold on held-out images. No label changes.

        `others` are images of none of the classes. The model keeps the features of both, and
        calibrates on them again after `add`, `rename` and `remove`.
        """
        pictures, values = self._labelled(images, labels, "test")
        strangers = self._others(others)
        _require_room(len(pictures) + len(strangers))
        self.model_ = with_calibration(self._model(), pictures, values, strangers, progress)
        return self

    def evaluate(
        self,
        images: Any,
        labels: Any = None,
        others: Any = None,
        *,
        progress: Progress = lambda _: None,
    ) -> "Evaluation":
        """Measure the model on labelled images, and its rejection of `others`, if given.

        Images that it was fitted on are left out.

        >>> model = FewShotClassifier().fit([[0], [9]], list("ab"))
        >>> outcome = model.evaluate([[0], [1], [8]], list("aaa"))
        >>> outcome.accuracy, outcome.mistakes()[0]["image"]
        (0.5, 'image 2')
        """
        from .evaluation import evaluate_unseen  # Slow to import, and `predict` has no use for it.

        pictures, values = labelled(self._checked(images), labels, fewest_classes=1, split="test")
        return evaluate_unseen(self._model(), pictures, values, self._others(others), progress)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted, in the order of `predict_proba`'s columns."""
        return self._model().classes

    @property
    def n_features_in_(self) -> int:
        """The length of the vectors. A model of images has none."""
        if len(shape := self._model().input_shape) > 1:
            raise AttributeError("n_features_in_")
        return shape[0]

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns, if the model was fitted on a data frame."""
        if not (columns := self._model().columns):
            raise AttributeError("feature_names_in_")
        return np.array(columns, object)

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

    def transform(self, images: Any) -> np.ndarray:
        """Return the embeddings, of shape (images, width), in float32.

        >>> FewShotClassifier().fit([[0, 5], [9, 1]], list("ab")).transform([[3, 3]]).shape
        (1, 2)
        """
        return _matrix(self.embed(images))

    def fit_transform(self, images: Any, y: Any = None, **options: Any) -> np.ndarray:
        """`fit`, and return the labelled images' embeddings without computing them again."""
        return _matrix(self.fit(images, y, **options).model_.labelled.features)

    def embed(self, images: Any, *, progress: Progress = lambda _: None) -> Features:
        """Embed images once, for many calls of `suggest`, `nearest` or the `predict` methods.

        They all take the result, or rows of it such as `features[[0, 3]]`, in place of images.
        It stays valid while `model_.learner` is the same object, which `add` changes only in
        lifelong learning, and `remove` only for vectors.
        """
        if isinstance(images, Features):
            return images
        return self._model().embed_all(as_pictures(self._checked(images)), progress)

    def nearest(self, images: Any, k: int = 4) -> list[list[Neighbour]]:
        """Return each image's `k` most similar examples, the most similar first.

        >>> model = FewShotClassifier().fit([[0], [1], [9]], list("aab"))
        >>> [(example.image, example.label) for example in model.nearest([[8]], k=2)[0]]
        [('image 2', 'b'), ('image 1', 'a')]
        """
        return self._model().nearest(self.embed(images), _positive("k", k))

    def suggest(self, images: Any, n: int = 20) -> list[int]:
        """Return the positions of up to `n` images to label next, the most useful first.

        The model's own examples are never among them.

        >>> FewShotClassifier().fit([[0], [9]], list("ab")).suggest([[0], [5], [9]], n=2)
        [1]
        """
        return suggest(self._model(), self.embed(images), _positive("n", n))

    def review(self) -> Review:
        """Each class's leave-one-out accuracy, and every example ranked by how wrong it looks."""
        return review(self._model())

    def save(self, path: str | Path) -> None:
        """Write one self-contained file. A file already there is replaced only by a whole one."""
        save_model(self._model(), self.get_params(), Path(path))

    @classmethod
    def load(
        cls, path: str | Path, trusted: Collection[str] = (), device: str | None = None
    ) -> "FewShotClassifier":
        """Read a saved model. Code that it names as `module:name` must be listed in `trusted`."""
        model, parameters = load_model(Path(path), trusted, device)
        loaded = cls(**parameters)
        loaded.model_ = model
        return loaded

    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def answers(self, images: Any, progress: Progress = lambda _: None) -> Iterator[Answers]:
        """Stream probabilities and `unknown` scores, a chunk of images at a time."""
        if isinstance(images, Features):
            return iter([self._model().answer_embedded(images)])
        return self._model().answer_all(as_pictures(self._checked(images)), progress)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        return tags

    @property
    def _n_features_out(self) -> int:
        return sum(self._model().examples.features.widths)

    def _labelled(self, images: Any, labels: Any, split: Split) -> tuple[list[Picture], np.ndarray]:
        """More images, with labels of the model's own kind."""
        classes = self.classes_
        pictures, values = labelled(self._checked(images), labels, fewest_classes=1, split=split)
        if values.dtype.kind != "U" and classes.dtype.kind == "U":
            raise MetaDeltaError(
                f"The labels must be like the model's, such as {classes[0].item()!r}."
            )
        return pictures, like_classes(values, classes)

    def _others(self, others: Any) -> list[Picture]:
        pictures = [] if others is None else as_pictures(self._checked(others))
        if others is not None and not pictures:
            raise MetaDeltaError("There are no images among the others. Leave them out.")
        return pictures

    def _checked(self, images: Any) -> Any:
        are_rows = self._model().takes_vectors and is_matrix(images)
        return checked_rows(self, images) if are_rows else images

    def _settings(self, for_vectors: bool, has_unlabelled: bool) -> FitSettings:
        if for_vectors and self.image_size:
            raise MetaDeltaError("The examples are vectors, not images. Leave out image_size.")
        preset = None if self.preset == "default" else self.preset
        file, learner = (Path(path) if path else None for path in (self.config, self.learner))
        if for_vectors and not (preset or file or learner):
            preset = "vectors"
        config = load_fit_config(preset, file, bool(learner), has_unlabelled)
        return FitSettings(config, learner, self.image_size, self.adapt)


def _matrix(features: Features) -> np.ndarray:
    return features.to(torch.float32).flat().numpy().copy()


def _positive(name: str, count: int) -> int:
    if not isinstance(count, int | np.integer) or count < 1:
        raise MetaDeltaError(f"{name} must be a whole number from 1 up, not {count!r}.")
    return int(count)


def _require_room(count: int) -> None:
    if count > MAX_EXAMPLES:
        raise MetaDeltaError(
            f"A model holds up to {MAX_EXAMPLES:,} images, not {count:,}. Use fewer."
        )
