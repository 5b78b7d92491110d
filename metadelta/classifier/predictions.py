"""The predictions file: written as a stream that can be resumed, and read back for corrections."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from ..data.chunks import read_all, read_chunks
from ..data.images import Picture
from ..data.tables import from_spreadsheet, has_columns, read_columns, spreadsheet_text
from ..errors import MetaDeltaError
from .examples import Progress
from .inputs import labelled, like_classes
from .model import Model

HEADER = ("file", "label", "confidence")
UNKNOWN, UNREADABLE = "unknown", "(unreadable)"

_CONFIDENCE_TOLERANCE = 0.1  # Number types differ between machines.


@dataclass(frozen=True)
class Prediction:
    file: Path
    label: str
    confidence: float | None  # None for an unknown or unreadable image.


@contextmanager
def predictions_file(
    model: Model,
    files: Iterable[Path],
    out: Path,
    job: str,
    reject_unknown: bool,
    progress: Progress,
    complain: Callable[[str], None],
) -> Iterator[Path]:
    """Rows gather in a hidden file named after `job`, where a later call of that job carries on.

    It is yielded when whole, and becomes `out` once the caller too has finished with it.
    """
    partial = out.with_name(f".{out.name}.{job}.part")
    done, labels = _rows_done(partial), [str(label) for label in model.classes]

    def remaining() -> Iterator[Path]:
        for file in files:
            if _as_written(file, out) in done:
                progress(1)
            else:
                yield file

    with partial.open("a", newline="", encoding="utf-8", errors="surrogateescape") as stream:
        rows = csv.writer(stream, lineterminator="\n")
        if not stream.tell():
            rows.writerow(HEADER)
        for chunk in read_chunks(remaining(), model.input_shape):
            verdicts = iter(_verdicts(model, chunk.pixels, labels, reject_unknown))
            for position, file in enumerate(chunk.pictures):
                assert isinstance(file, Path)
                if position in chunk.problems:
                    complain(chunk.problems[position])
                verdict = (UNREADABLE, "") if position in chunk.problems else next(verdicts)
                rows.writerow([_as_written(file, out), *verdict])
            stream.flush()
            progress(len(chunk.pictures))
    yield partial
    partial.replace(out)


def read_predictions(path: Path, folder: Path) -> Iterator[Prediction]:
    """Stream a file as we wrote it. Its names count from `folder`."""
    with path.open(newline="", encoding="utf-8", errors="surrogateescape") as stream:
        for row in csv.DictReader(stream):
            file, label = from_spreadsheet(row["file"]), from_spreadsheet(row["label"])
            yield Prediction(
                folder / file, label, float(row["confidence"]) if row["confidence"] else None
            )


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
    known = [str(label) for label in model.classes]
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
        if (
            label not in known
            or answer[known.index(label)] < answer.max() - _CONFIDENCE_TOLERANCE / 10
        ):
            corrected.append((file, label))
    return corrected


def _verdicts(
    model: Model, pixels: Tensor, labels: list[str], reject_unknown: bool
) -> Iterator[tuple[str, str]]:
    answers = model.answer(pixels)
    for probabilities, unknown in zip(answers.probabilities, answers.unknown, strict=True):
        if unknown and reject_unknown:
            yield UNKNOWN, ""
        else:
            yield spreadsheet_text(labels[probabilities.argmax()]), f"{probabilities.max():.4f}"


def _as_written(file: Path, out: Path) -> str:
    """Relative names count from the CSV's own folder, as in every CSV that we read."""
    name = (
        file
        if file.is_absolute()
        else Path(os.path.relpath(file.parent.resolve() / file.name, out.parent.resolve()))
    )
    return spreadsheet_text(name.as_posix())


def _rows_done(partial: Path) -> set[str]:
    partial.parent.mkdir(parents=True, exist_ok=True)
    content = partial.read_bytes() if partial.exists() else b""
    whole_rows = content[: content.rfind(b"\n") + 1]
    if whole_rows != content:
        os.truncate(partial, len(whole_rows))
    text = io.StringIO(whole_rows.decode(errors="surrogateescape"))
    return {row["file"] for row in csv.DictReader(text)}


def _number(text: str, path: Path) -> float | None:
    try:
        return float(text.replace(",", ".")) if text else None
    except ValueError:
        raise MetaDeltaError(
            f"{path} has the confidence {text!r}. Give a number, or nothing."
        ) from None
