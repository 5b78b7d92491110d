"""Predictions for image files, and the CSV that holds them."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ...data.io.array_chunks import Shape, read_array_chunks
from ...data.io.parallel import CHUNK
from ...data.io.tables import spreadsheet_text
from ...system.files import atomic

HEADER = ("file", "label", "confidence")
UNKNOWN, UNREADABLE = "unknown", "(unreadable)"


@dataclass(frozen=True)
class Prediction:
    """`ranking` holds labels with their confidences, the answer first and the runners-up after."""

    file: Path
    ranking: tuple[tuple[str, float | None], ...]
    unknown_score: float | None  # Higher is less like the examples. None for an unreadable image.

    @property
    def label(self) -> str:
        return self.ranking[0][0]

    @property
    def confidence(self) -> float | None:
        """None for an unknown or unreadable image."""
        return self.ranking[0][1]

    @property
    def readable(self) -> bool:
        return self.unknown_score is not None


@dataclass(frozen=True)
class Answerer:
    """What `predict_files` needs of a saved model or an exported one."""

    classes: np.ndarray
    input_shape: Shape
    # From pixels of (images, *input_shape) to their `probabilities`, `familiarity` and `unknown`.
    answer: Callable[[np.ndarray], Any]
    chunk_size: int = CHUNK

    @property
    def labels(self) -> list[str]:
        return [str(label) for label in self.classes]


def predict_files(
    model: Answerer,
    files: Iterable[Path],
    top: int,
    reject_unknown: bool,
    on_error: Callable[[str], None],
) -> Iterator[Prediction]:
    """Stream a prediction for each file. A broken image is reported, and the rest go on."""
    labels = model.labels
    for chunk in read_array_chunks(files, model.input_shape, model.chunk_size):
        part = model.answer(chunk.pixels)
        answers = zip(part.probabilities, part.familiarity, part.unknown, strict=True)
        for position, file in enumerate(chunk.pictures):
            assert isinstance(file, Path)
            if position in chunk.problems:
                on_error(chunk.problems[position])
                yield Prediction(file, ((UNREADABLE, None),), None)
                continue
            probabilities, familiarity, is_unknown = next(answers)
            best = np.argsort(-probabilities, kind="stable")[:top]
            ranking: list[tuple[str, float | None]] = [
                (labels[column], float(probabilities[column])) for column in best
            ]
            if is_unknown and reject_unknown:
                ranking.insert(0, (UNKNOWN, None))
            yield Prediction(file, tuple(ranking[:top]), 1 - float(familiarity))


class CsvWriter:
    """Writes the header, then a row at a time. Relative file names count from `folder`."""

    def __init__(self, stream: TextIO, folder: Path, top: int, with_score: bool) -> None:
        self._stream, self._folder, self._top, self._with_score = stream, folder, top, with_score
        runners_up = [f"{name}_{rank}" for rank in range(2, top + 1) for name in HEADER[1:]]
        self._write_row([*HEADER, *runners_up, *(["unknown_score"] if with_score else [])])

    def write(self, prediction: Prediction) -> None:
        cells = [spreadsheet_text(name_from(self._folder, prediction.file))]
        for label, confidence in prediction.ranking:
            cells += [spreadsheet_text(label), _decimal(confidence)]
        cells += ["", ""] * (self._top - len(prediction.ranking))
        if self._with_score:
            cells.append(_decimal(prediction.unknown_score))
        self._write_row(cells)

    def _write_row(self, cells: list[str]) -> None:
        # The csv module quotes a carriage return only if its own line ending holds one.
        csv.writer(line := io.StringIO(), lineterminator="\r\n").writerow(cells)
        print(line.getvalue().removesuffix("\r\n"), file=self._stream, flush=True)


def save_csv(predictions: Iterable[Prediction], path: Path, top: int, with_score: bool) -> None:
    """Write the file whole or not at all. The caller holds its lock."""
    with (
        atomic(path, locked=True) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="surrogateescape") as stream,
    ):
        writer = CsvWriter(stream, path.parent, top, with_score)
        for prediction in predictions:
            writer.write(prediction)


def _decimal(number: float | None) -> str:
    return "" if number is None else f"{number:.4f}"


def name_from(folder: Path, file: Path) -> str:
    """The file's name in a CSV that lies in `folder`."""
    if not file.is_absolute():
        file = _relative_folder(Path.cwd(), folder, file.parent) / file.name
    return file.as_posix()


@lru_cache
def _relative_folder(here: Path, start: Path, end: Path) -> Path:
    """Cached, because resolving links costs more than a small encoder does."""
    return Path(os.path.relpath((here / end).resolve(), (here / start).resolve()))
