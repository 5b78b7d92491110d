"""What `add` learns from: new examples, or the rows of a predictions file that were corrected."""

from pathlib import Path

import numpy as np

from ..data.io.chunks import read_all
from ..data.io.images import Picture
from ..data.io.tables import has_columns, read_columns
from ..errors import MetaDeltaError
from .inputs import labelled, like_classes
from .model import Model
from .outputs.predictions import HEADER, UNKNOWN, UNREADABLE

_CONFIDENCE_TOLERANCE = 0.1  # Number types differ between machines.


def read_additions(model: Model, path: Path) -> tuple[list[Picture], np.ndarray]:
    """Read class folders, a CSV of labels, or the corrected rows of a predictions file."""
    if not (path.is_file() and has_columns(path, HEADER)):
        pictures, labels = labelled(path, None, fewest_classes=1)
    elif rows := _corrected_rows(model, path):
        pictures, labels = [file for file, _ in rows], np.array([label for _, label in rows])
    else:
        raise MetaDeltaError(
            f"No row of {path} has been corrected. Change a label, or clear a confidence to "
            "confirm its row."
        )
    return pictures, like_classes(labels, model.classes)


def _corrected_rows(model: Model, path: Path) -> list[tuple[Path, str]]:
    """The rows whose label a person has changed, or confirmed by clearing the confidence.

    The rest are the model's own guesses, which it must not learn from as if they were true.
    """
    known = {str(label): column for column, label in enumerate(model.classes)}
    rows = [
        (path.parent / file.replace("\\", "/"), label, _number(confidence, path))
        for file, label, confidence in read_columns(path, HEADER, may_be_empty=["confidence"])
        if label in known or label not in (UNKNOWN, UNREADABLE)
    ]
    corrected = [(file, label) for file, label, confidence in rows if confidence is None]
    guessed = [(file, label, stated) for file, label, stated in rows if stated is not None]
    chunks = read_all((file for file, _, _ in guessed), model.input_shape)
    answers = (answer for pixels in chunks for answer in model.answer(pixels).probabilities)
    for (file, label, stated), answer in zip(guessed, answers, strict=True):
        if abs(answer.max() - stated) > _CONFIDENCE_TOLERANCE:
            raise MetaDeltaError(
                f"{path} was not written by this model as it is now ({file.name} has another "
                "confidence), so its changed rows cannot be told apart. Keep only the rows that "
                "you corrected, and delete the confidence column."
            )
        if label not in known or answer[known[label]] < answer.max() - _CONFIDENCE_TOLERANCE / 10:
            corrected.append((file, label))
    return corrected


def _number(text: str, path: Path) -> float | None:
    try:
        return float(text.replace(",", ".")) if text else None
    except ValueError:
        raise MetaDeltaError(
            f"{path} has the confidence {text!r}. Give a number, or nothing."
        ) from None
