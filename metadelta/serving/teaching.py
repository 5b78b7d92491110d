"""Labelling a folder's photos one at a time, with every label saved as it is given."""

import copy
import unicodedata
import warnings
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import torch

from ..classifier.estimator import FewShotClassifier
from ..classifier.examples import Progress, embed, keys_of
from ..data.io.chunks import read_chunks
from ..data.io.folders import find_images
from ..errors import MetaDeltaError, listing
from ..features import Features
from ..system.locks import locked
from .images import holds_image
from .model_file import ModelFile
from .predicting import Query, predict_embedded
from .schemas import Suggestion, TeachingState

MAX_PHOTOS = 10_000  # All are embedded at the start, and scored again after each label.

_NEAREST = 4
_KEPT_MODELS = 3  # Each holds all the examples' features. Older labels are undone by `remove`.


def photos_in(folder: Path) -> list[Path]:
    """The images below a folder, without those that links lead out of it to."""
    if not folder.is_dir():
        raise MetaDeltaError(f"{folder} is not a folder. Give --teach a folder of photos.")
    files = list(islice(find_images([folder]), MAX_PHOTOS + 1))
    if len(files) > MAX_PHOTOS:
        raise MetaDeltaError(f"{folder} has over {MAX_PHOTOS:,} images. Teach from a part of it.")
    root = folder.resolve()
    inside = {file: file.is_file() and file.resolve().is_relative_to(root) for file in files}
    if outside := [str(file) for file in files if not inside[file]]:
        warnings.warn(
            f"Passed over what is not a file inside {folder}. Put copies in place of links:"
            f"{listing(outside)}",
            stacklevel=2,
        )
    if len(outside) == len(files):
        raise MetaDeltaError(f"There are no images in {folder}.")
    return [file for file in files if inside[file]]


class PhotoPool:
    """The readable photos and their features, by key. Copies of one image count once."""

    def __init__(
        self, classifier: FewShotClassifier, files: list[Path], progress: Progress = lambda _: None
    ) -> None:
        model = self._model = classifier.model_
        self.files: dict[str, Path] = {}
        self._rows: dict[str, int] = {}
        parts: list[Features] = []
        problems: list[str] = []
        count = 0
        for chunk in read_chunks(files, model.input_shape):
            problems += chunk.problems.values()
            readable = [f for at, f in enumerate(chunk.pictures) if at not in chunk.problems]
            if readable:
                parts.append(embed(model.learner, chunk.pixels).to(torch.float16))
                for key, file in zip(keys_of(chunk.pixels), readable, strict=True):
                    assert isinstance(file, Path)
                    self.files[key], self._rows[key], count = file, count, count + 1
            progress(len(chunk.pictures))
        if not parts:
            raise MetaDeltaError(f"None of the photos can be read:{listing(problems)}")
        if problems:
            warnings.warn(f"Passed over these photos:{listing(problems)}", stacklevel=2)
        self._features = Features.stack(parts)

    def features(self, keys: list[str]) -> Features:
        return self._features[[self._rows[key] for key in keys]]

    def file_of(self, key: str) -> Path | None:
        """The photo's file, unless it has gone or holds another image."""
        file = self.files.get(key)
        return file if file and holds_image(file, key, self._model.input_shape[-1]) else None

    def suits(self, classifier: FewShotClassifier) -> bool:
        """Whether this classifier's encoders give the same features, judged by one image."""
        old, new = self._model, classifier.model_
        if old.learner is not new.learner:
            if old.input_shape != new.input_shape:
                return False
            seeded = torch.Generator().manual_seed(0)
            noise = torch.randint(256, (1, *old.input_shape), dtype=torch.uint8, generator=seeded)
            if not torch.equal(*(embed(model.learner, noise).flat() for model in (old, new))):
                return False
        self._model = new
        return True


@dataclass(frozen=True)
class _Step:
    key: str
    label: str | None  # None if the photo was skipped.
    before: FewShotClassifier | None = None


class Teacher:
    """Suggests photos, learns their labels, and takes them back. Call it from one thread.

    Each change is made under the model's lock, to the model as it is on disk, so it loses nothing
    that another command has saved. A method returns only when its change is saved.
    """

    def __init__(
        self, model: ModelFile, files: list[Path], progress: Progress = lambda _: None
    ) -> None:
        self._model, self._files = model, files
        self.pool = PhotoPool(model.classifier, files, progress)
        self._steps: list[_Step] = []

    def state(self, first: str | None = None) -> TeachingState:
        """The next photo is the one with the key `first`, or else the most useful to label."""
        self._follow_file()
        classifier = self._model.classifier
        if not self.pool.suits(classifier):
            self.pool = PhotoPool(classifier, self._files)
        done = {*self._labels(), *(step.key for step in self._steps)}
        keys = [key for key in self.pool.files if key not in done]
        key = self._next_key(keys, first)
        return TeachingState(
            photo=self._suggestion(key) if key else None,
            last=self._steps[-1].key if self._steps else None,
            labelled=sum(step.label is not None for step in self._steps),
            remaining=len(keys) if key else 0,
        )

    def decide(self, key: str, label: str | None) -> TeachingState:
        """Learn a photo's label, or with None, skip the photo."""
        if not (file := self.pool.file_of(key)):
            raise MetaDeltaError("That photo is not in the folder, or has changed.")
        if label is not None:
            self._learn(key, file, label)
        elif all(step.key != key for step in self._steps):
            self._steps.append(_Step(key, None))
        return self.state()

    def undo(self, key: str) -> TeachingState:
        """Take back the last decision. Naming its photo keeps two pages from undoing twice."""
        with locked(self._model.path, wait=True):
            self._follow_file()
            if not self._steps or (step := self._steps[-1]).key != key:
                raise MetaDeltaError(
                    "Another page or command has changed that. Nothing was undone."
                )
            if step.label is not None:
                self._model.save(step.before or self._without(key))
            self._steps.pop()
        return self.state(first=key)

    def _learn(self, key: str, file: Path, label: str) -> None:
        with locked(self._model.path, wait=True):
            self._follow_file()
            before, labels = self._model.classifier, self._labels()
            if key in labels:
                raise MetaDeltaError(f"{file.name} has been labelled already, as {labels[key]}.")
            if label not in labels.values():
                label = unicodedata.normalize("NFC", label.strip())
            self._model.save(copy.copy(before).add([file], [label]))
        self._steps.append(_Step(key, self._labels().get(key), before))
        older = self._steps[:-_KEPT_MODELS]
        self._steps[:-_KEPT_MODELS] = [replace(step, before=None) for step in older]

    def _without(self, key: str) -> FewShotClassifier:
        classifier = self._model.classifier
        examples = classifier.model_.labelled
        return copy.copy(classifier).remove(images=[examples.names[examples.keys.index(key)]])

    def _follow_file(self) -> None:
        """Earlier models lack another command's work, and a label that it changed is its own."""
        if self._model.reload_if_changed():
            labels = self._labels()
            kept = (step for step in self._steps if labels.get(step.key) == step.label)
            self._steps = [replace(step, before=None) for step in kept]

    def _labels(self) -> dict[str, str]:
        """Each labelled example's class as text, by key."""
        model = self._model.classifier.model_
        labels = model.classes[model.labelled.labels.numpy()].tolist()
        return dict(zip(model.labelled.keys, map(str, labels), strict=True))

    def _next_key(self, keys: list[str], first: str | None) -> str | None:
        if first in keys and self.pool.file_of(first):
            return first
        while rows := self._model.classifier.suggest(self.pool.features(keys), n=1):
            if self.pool.file_of(key := keys[rows[0]]):
                return key
            keys = [other for other in keys if other != key and self.pool.files[other].is_file()]
        return None

    def _suggestion(self, key: str) -> Suggestion:
        classifier = self._model.classifier
        query = Query(self.pool.files[key].name, len(classifier.classes_), _NEAREST)
        (answer,) = predict_embedded(classifier, [query], self.pool.features([key]))
        ranking = [replace(guess, label=str(guess.label)) for guess in answer.top]
        return Suggestion(key, answer.file, f"/teach/{key}/image", ranking, answer.nearest)
