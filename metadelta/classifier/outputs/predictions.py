"""The predictions file: written as a stream that can be resumed."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from torch import Tensor

from ...data.io.chunks import read_chunks
from ...data.io.tables import from_spreadsheet, spreadsheet_text
from ..examples import Progress
from ..model import Model

HEADER = ("file", "label", "confidence")
UNKNOWN, UNREADABLE = "unknown", "(unreadable)"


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
    name = file if file.is_absolute() else _way(Path.cwd(), out.parent, file.parent) / file.name
    return spreadsheet_text(name.as_posix())


@lru_cache
def _way(here: Path, start: Path, end: Path) -> Path:
    """Resolving links costs more than a small encoder does, and a folder's files come together."""
    return Path(os.path.relpath((here / end).resolve(), (here / start).resolve()))


def _rows_done(partial: Path) -> set[str]:
    partial.parent.mkdir(parents=True, exist_ok=True)
    content = partial.read_bytes() if partial.exists() else b""
    whole_rows = content[: content.rfind(b"\n") + 1]
    if whole_rows != content:
        os.truncate(partial, len(whole_rows))
    text = io.StringIO(whole_rows.decode(errors="surrogateescape"))
    return {row["file"] for row in csv.DictReader(text)}
