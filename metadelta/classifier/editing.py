"""From a model to a new one: with more examples, with fewer, or with other names."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.io.chunks import read_all
from ..data.io.images import Picture
from ..decoders.prototypes import class_means, membership
from ..errors import MetaDeltaError
from .examples import Examples, Progress, embed_examples, keys_of
from .head import fit_head
from .inputs import as_labels, like_classes, names_of
from .lifelong import with_new_classes
from .model import Model


def with_examples(
    model: Model, pictures: list[Picture], labels: np.ndarray, progress: Progress
) -> Model:
    """The labels may be new ones. An image that the model has seen takes its new label."""
    classes = np.union1d(model.classes, labels)
    targets = torch.from_numpy(np.searchsorted(classes, labels))
    learner, trained_on = model.learner, torch.zeros(len(labels), dtype=torch.bool)
    chunks: Iterable[Tensor] = read_all(pictures, model.input_shape)
    if model.lifelong and (new := torch.from_numpy(~np.isin(labels, model.classes))).any():
        chunks, trained_on = list(chunks), new
        old = class_means(model.labelled.features.flat().float(), membership(model.labelled.labels))
        pixels = torch.cat(chunks)[new]
        learner = with_new_classes(learner, pixels, targets[new], old, model.lifelong)
    names = names_of(pictures, taken=model.examples.names)
    added = embed_examples(learner, chunks, targets, names, progress)
    model = _renumbered(model, classes, np.searchsorted(classes, model.classes))
    examples = model.examples.updated_with(replace(added, trained_on=trained_on))
    return _refitted(replace(model, learner=learner, examples=examples))


def renamed(model: Model, names: Mapping[Any, Any]) -> Model:
    """All the classes are renamed at once. Those that end with the same name are merged."""
    new = dict(zip(_class_numbers(model, list(names)), names.values(), strict=True))
    labels = as_labels([new.get(n, label) for n, label in enumerate(model.classes.tolist())])
    kept = np.delete(model.classes, list(new))
    if len(kept):
        like_classes(labels, kept)  # Refuses a name that is almost another class's.
    classes, numbers = np.unique(labels, return_inverse=True)
    result = _refitted(_renumbered(model, classes, numbers))
    if model.examples.trained_on.any() and len(classes) == len(model.classes):
        # These scores came from encoders that were trained afresh, which needs the images.
        head = replace(result.head, held_out=model.head.held_out[:, numbers.argsort()])
        return replace(result, head=head)
    return result


def without(model: Model, classes: Sequence[Any], pictures: Sequence[Picture]) -> Model:
    """The model less these classes and these single examples."""
    numbers = torch.tensor(_class_numbers(model, classes), dtype=torch.long)
    gone = torch.isin(model.examples.labels, numbers) | _named(model, model.examples, pictures)
    result = _refitted(replace(model, examples=model.examples[~gone]))
    if trained := int(model.examples.trained_on[gone].sum()):
        warnings.warn(
            f"An encoder was trained on {trained} of the removed images, and its weights keep "
            "what it learnt. To be rid of that too, fit a new model without them.",
            stacklevel=3,
        )
    return result


def _class_numbers(model: Model, labels: Sequence[Any]) -> list[int]:
    numbers = {label: number for number, label in enumerate(model.classes.tolist())}
    for label in labels:
        if label not in numbers:
            raise MetaDeltaError(
                f"The model has no class {label!r}. 'metadelta info' lists its classes."
            )
    return [numbers[label] for label in labels]


def _named(model: Model, examples: Examples, pictures: Sequence[Picture]) -> Tensor:
    """A mask of the examples with these paths or names. Other images are found by their pixels."""
    names = [_resolved(Path(name)) if Path(name).is_absolute() else name for name in examples.names]
    known_names, known_keys = set(names), set(examples.keys)
    wanted: set[str] = set()  # Names and keys.
    for index, picture in enumerate(pictures):
        file = picture if isinstance(picture, Path) else None
        found = known_names & {file.as_posix(), _resolved(file)} if file else set()
        if not found and (not file or file.is_file()):
            found = known_keys & set(keys_of(next(read_all([picture], model.input_shape))))
        if not found:
            raise MetaDeltaError(
                f"{file or f'Image {index}'} is not one of the model's examples. "
                "'metadelta review' names them."
            )
        wanted |= found
    pairs = zip(names, examples.keys, strict=True)
    return torch.tensor([name in wanted or key in wanted for name, key in pairs], dtype=torch.bool)


def _resolved(file: Path) -> str:
    """Links among the folders are followed, as they are when a model is saved."""
    return str(file.parent.resolve() / file.name)


def _renumbered(model: Model, classes: np.ndarray, numbers: np.ndarray) -> Model:
    """`numbers` has each old class's place in `classes`. The head is then out of date."""
    examples = model.examples.renumbered(torch.from_numpy(numbers))
    return replace(model, classes=classes, examples=examples)


def _refitted(model: Model) -> Model:
    """Drop the classes that have no image left, and fit the head to the examples."""
    present = np.bincount(model.labelled.labels, minlength=len(model.classes)) > 0
    if present.sum() < 2:
        left = "a single class" if present.any() else "no class"
        raise MetaDeltaError(f"This would leave the model with {left}. It needs two or more.")
    model = _renumbered(model, model.classes[present], present.cumsum() - 1)
    head = fit_head(model.examples, model.learner)
    if model.examples.trained_on.any():  # The few others are no fair sample of all the classes.
        head = replace(head, calibration=model.head.calibration)
    return replace(model, head=head)
