"""What `add` learns from: new examples, or the rows of a predictions file that were corrected."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..data.io.chunks import read_chunks
from ..data.io.images import Picture
from ..data.io.tables import has_columns, read_columns
from ..errors import MetaDeltaError, listing
from .inputs import labelled, like_classes
from .model import Model
from .outputs.predictions import HEADER, UNKNOWN, UNREADABLE
from .outputs.worklists import SUGGESTIONS_HEADER

_MAX_DRIFT = 0.1  # The most that a confidence may differ between machines and precisions.
_ROUNDING = 5.1e-5  # Confidences are written with four decimals.


def read_additions(model: Model, path: Path) -> tuple[list[Picture], np.ndarray]:
    """Read class folders, a CSV of labels, corrected predictions or labelled suggestions."""
    if path.is_file() and has_columns(path, HEADER):
        if not (rows := _corrected_rows(model, path)):
            raise MetaDeltaError(
                f"No row of {path} has been corrected. Change a label, or clear a confidence to "
                "confirm its row."
            )
    elif path.is_file() and has_columns(path, SUGGESTIONS_HEADER):
        cells = read_columns(path, ["file", "label"], may_be_empty=["label"])
        if not (
            rows := [(_image_path(path.parent, file), label) for file, label in cells if label]
        ):
            raise MetaDeltaError(f"No row of {path} has a label. Fill in the column 'label'.")
    else:
        pictures, labels = labelled(path, None, fewest_classes=1)
        return pictures, like_classes(labels, model.classes)
    labels = np.array([label for _, label in rows])
    return [file for file, _ in rows], like_classes(labels, model.classes)


def _corrected_rows(model: Model, path: Path) -> list[tuple[Path, str]]:
    """Return the rows whose label a person has changed, or confirmed by clearing the confidence.

    The rest are the model's own guesses, which it must not learn from as if they were true. To
    tell them apart, the images are answered again.
    """
    columns = {str(label): column for column, label in enumerate(model.classes)}
    rows = [
        (_image_path(path.parent, file), label, _number(confidence, path))
        for file, label, confidence in read_columns(path, HEADER, may_be_empty=["confidence"])
    ]
    answers = _probabilities(model, [file for file, _, _ in rows])
    corrected, margins, drift = [], {}, 0.0
    for (file, label, stated), answer in zip(rows, answers, strict=True):
        if label in (UNKNOWN, UNREADABLE) and label not in columns:
            continue
        if isinstance(answer, str):
            raise MetaDeltaError(f"{answer} Put it back, or delete its row in {path}.")
        if stated is not None:
            drift = max(drift, abs(answer.max() - stated) - _ROUNDING)
            if drift > _MAX_DRIFT:
                raise MetaDeltaError(
                    f"{path} was not written by this model as it is now ({file.name} has another "
                    "confidence), so its changed rows cannot be told apart. Keep only the rows "
                    "that you corrected, and delete the confidence column."
                )
            if columns.get(label) == answer.argmax():
                continue
            if label in columns:
                margins[file] = answer.max() - answer[columns[label]]
        corrected.append((file, label))

    # Where the confidences have drifted, the model may itself have given a near tie's other label.
    if unclear := [str(file) for file, margin in margins.items() if margin < 2 * drift]:
        raise MetaDeltaError(
            f"These rows of {path} are so near a tie that they may be corrections or the model's "
            "own guesses. Clear a row's confidence to confirm its label, or delete the row:"
            f"{listing(unclear, most=1000)}"
        )
    return corrected


def _probabilities(model: Model, files: list[Path]) -> Iterator[np.ndarray | str]:
    """Yield each image's probabilities, of shape (classes,), or why it cannot be read.

    Every row is answered, because the same batches as in `predict` give the same rounding.
    """
    for chunk in read_chunks(files, model.input_shape):
        answers = iter(model.answer(chunk.pixels).probabilities)
        for position in range(len(chunk.pictures)):
            yield chunk.problems[position] if position in chunk.problems else next(answers)


def _image_path(folder: Path, name: str) -> Path:
    """A backslash is Windows' separator, unless a file has it in its name."""
    return folder / name if (folder / name).exists() else folder / name.replace("\\", "/")


def _number(text: str, path: Path) -> float | None:
    try:
        return float(text.replace(",", ".")) if text else None
    except ValueError:
        raise MetaDeltaError(
            f"{path} has the confidence {text!r}. Give a number, or nothing."
        ) from None
