"""From a model to a new one: with more examples or fewer, other names, or a calibration."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.io.images import Picture
from ..decoders.prototypes import class_means, membership
from ..errors import MetaDeltaError, listing
from ..features import Features
from ..learner import Learner
from .calibration import FEWEST_TO_CALIBRATE
from .examples import UNLABELLED, Examples, Progress, embed, embed_examples, in_chunks, keys_of
from .head import fit_head
from .inputs import as_labels, like_classes, names_of
from .lifelong import with_new_classes
from .model import Model
from .standardising import standardised_on


def with_examples(
    model: Model, pictures: list[Picture], labels: np.ndarray, progress: Progress
) -> Model:
    """The labels may be new ones. An image that the model has seen takes its new label."""
    classes = np.union1d(model.classes, labels)
    targets = torch.from_numpy(np.searchsorted(classes, labels))
    learner, trained_on = model.learner, torch.zeros(len(labels), dtype=torch.bool)
    chunks: Iterable[Tensor] = model.read(pictures)
    if model.lifelong and (new := torch.from_numpy(~np.isin(labels, model.classes))).any():
        chunks, trained_on = list(chunks), new
        old = class_means(model.labelled.features.flat().float(), membership(model.labelled.labels))
        pixels = torch.cat(chunks)[new]
        learner = with_new_classes(learner, pixels, targets[new], old, model.lifelong)
    names = names_of(pictures, taken=_all_names(model))
    added = embed_examples(learner, chunks, targets, names, progress)
    model = _renumbered(model, classes, np.searchsorted(classes, model.classes))
    examples = model.examples.updated_with(replace(added, trained_on=trained_on))
    return _refitted(replace(model, learner=learner, examples=examples))


def renamed(model: Model, names: Mapping[Any, Any]) -> Model:
    """All the classes are renamed at once. Those that end with the same name are merged."""
    new = dict(zip(_class_numbers(model, list(names)), names.values(), strict=True))
    given = [new.get(number, label) for number, label in enumerate(model.classes.tolist())]
    if len({isinstance(label, str) for label in given}) > 1:
        raise MetaDeltaError(
            "The classes must be all text or all numbers. Rename them all at once."
        )
    labels = as_labels(given)
    kept = np.delete(model.classes, list(new))
    if len(kept):
        like_classes(labels, kept)  # Refuses a name that is almost another class's.
    classes, numbers = np.unique(labels, return_inverse=True)
    result = _refitted(_renumbered(model, classes, numbers))
    if model.examples.trained_on.any() and len(classes) == len(model.classes):
        # These scores came from encoders that were trained afresh, which needs the images.
        old = model.head.held_out
        held_out = replace(old, scores=old.scores[:, numbers.argsort()])
        return replace(result, head=replace(result.head, held_out=held_out))
    return result


def without(model: Model, classes: Sequence[Any], pictures: Sequence[Picture]) -> Model:
    """The model less these classes and these single examples."""
    numbers = torch.tensor(_class_numbers(model, classes), dtype=torch.long)
    identities = _identities(model, pictures)

    def is_removed(examples: Examples) -> Tensor:
        pairs = zip(_names(examples), examples.keys, strict=True)
        is_named = torch.tensor([not identities.isdisjoint(pair) for pair in pairs])
        return is_named | torch.isin(examples.labels, numbers)

    gone, unseen = is_removed(model.examples), model.calibration_set
    rest = replace(
        model,
        examples=model.examples[~gone],
        calibration_set=unseen and unseen[~is_removed(unseen)],
    )
    result = _refitted(_restandardised(rest))
    if trained := int(model.examples.trained_on[gone].sum()):
        warnings.warn(
            f"An encoder was trained on {trained} of the removed images, and its weights keep "
            "what it learnt. To be rid of that too, fit a new model without them.",
            stacklevel=3,
        )
    return result


def with_calibration(
    model: Model,
    pictures: list[Picture],
    labels: np.ndarray,
    others: list[Picture],
    progress: Progress,
) -> Model:
    """`others` are images of none of the classes. Any of the model's own examples are left out."""
    if strangers := np.setdiff1d(labels, model.classes).tolist():
        raise MetaDeltaError(
            "The model does not have these classes. Add them, or give their images as the "
            f"others:{listing(list(map(str, strangers)))}"
        )
    numbers = torch.from_numpy(np.searchsorted(model.classes, labels))
    targets = torch.cat([numbers, torch.full([len(others)], UNLABELLED)])
    everything = pictures + others
    names = names_of(everything, taken=_all_names(model))
    unseen = embed_examples(model.learner, model.read(everything), targets, names, progress)
    unseen = unseen.apart_from(model.labelled)
    known = len(unseen.labelled)
    if known < FEWEST_TO_CALIBRATE or (others and len(unseen) - known < FEWEST_TO_CALIBRATE):
        kind = "labelled images" if known < FEWEST_TO_CALIBRATE else "images of other things"
        raise MetaDeltaError(
            f"Calibration needs {FEWEST_TO_CALIBRATE} or more {kind} that the model was not "
            "fitted on. Give more."
        )
    return replace(model, calibration_set=unseen, head=model.head.calibrated_on(unseen))


def _class_numbers(model: Model, labels: Sequence[Any]) -> list[int]:
    numbers = {label: number for number, label in enumerate(model.classes.tolist())}
    for label in labels:
        if label not in numbers:
            raise MetaDeltaError(
                f"The model has no class {label!r}. 'metadelta info' lists its classes."
            )
    return [numbers[label] for label in labels]


def _all_names(model: Model) -> list[str]:
    return [name for part in _remembered(model) for name in part.names]


def _remembered(model: Model) -> list[Examples]:
    return [part for part in (model.examples, model.calibration_set) if part]


def _identities(model: Model, pictures: Sequence[Picture]) -> set[str]:
    """For each image, its name in the model, or else the key of its pixels."""
    names = {name for part in _remembered(model) for name in _names(part)}
    keys = {key for part in _remembered(model) for key in part.keys}
    identities: set[str] = set()
    for index, picture in enumerate(pictures):
        file = picture if isinstance(picture, Path) else None
        found = names & {file.as_posix(), _resolved(file)} if file else set()
        if not found and (not file or file.is_file()):
            found = keys & set(keys_of(next(model.read([picture]))))
        if not found:
            raise MetaDeltaError(
                f"{file or f'Image {index}'} is not one of the model's examples. "
                "'metadelta review' names them."
            )
        identities |= found
    return identities


def _names(examples: Examples) -> list[str]:
    return [_resolved(Path(name)) if Path(name).is_absolute() else name for name in examples.names]


def _resolved(file: Path) -> str:
    """Links among the folders are followed, as they are when a model is saved."""
    return str(file.parent.resolve() / file.name)


def _restandardised(model: Model) -> Model:
    """The scales of plain vectors are learnt from the examples, so they are learnt again."""
    if (vectors := model.examples.vectors) is None or len(vectors) < 2:
        return model
    learner, unseen = standardised_on(model.learner, vectors), model.calibration_set
    return replace(
        model,
        learner=learner,
        examples=_embedded_by(learner, model.examples),
        calibration_set=unseen and _embedded_by(learner, unseen),
    )


def _embedded_by(learner: Learner, examples: Examples) -> Examples:
    assert examples.vectors is not None
    parts = [embed(learner, examples.vectors[rows]) for rows in in_chunks(len(examples))]
    return replace(examples, features=Features.stack(parts))


def _renumbered(model: Model, classes: np.ndarray, numbers: np.ndarray) -> Model:
    """`numbers` has each old class's place in `classes`. The head is then out of date."""
    places, unseen = torch.from_numpy(numbers), model.calibration_set
    return replace(
        model,
        classes=classes,
        examples=model.examples.renumbered(places),
        calibration_set=unseen and unseen.renumbered(places),
    )


def _refitted(model: Model) -> Model:
    """Drop the classes that have no example left, and fit and calibrate the head again."""
    present = np.bincount(model.labelled.labels, minlength=len(model.classes)) > 0
    if present.sum() < 2:
        left = "a single class" if present.any() else "no class"
        raise MetaDeltaError(f"This would leave the model with {left}. It needs two or more.")
    model = replace(model, calibration_set=_still_unseen(model, present))
    model = _renumbered(model, model.classes[present], present.cumsum() - 1)
    head = fit_head(model.examples, model.learner)
    if model.calibration_set:
        head = head.calibrated_on(model.calibration_set)
    elif model.examples.trained_on.any():  # The few others are no fair sample of all the classes.
        head = replace(head, calibration=model.head.calibration)
    return replace(model, head=head)


def _still_unseen(model: Model, present: np.ndarray) -> Examples | None:
    """The calibration set, less what has become an example and what is of no `present` class."""
    if (unseen := model.calibration_set) is None:
        return None
    unseen = unseen.apart_from(model.labelled)
    unseen = unseen[~torch.isin(unseen.labels, torch.from_numpy(np.flatnonzero(~present)))]
    if len(unseen.labelled) >= FEWEST_TO_CALIBRATE:
        return unseen
    warnings.warn(
        "Too few of the images that calibrated the model are still held out, so it is calibrated "
        "on its examples again. Use 'metadelta calibrate' with new images.",
        stacklevel=5,
    )
    return None
