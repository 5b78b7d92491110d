"""Writing data in the challenge layout."""

import csv
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from ..errors import MetaDeltaError, listing
from ..system.files import write_json
from .datasets import SPLITS_FILE
from .io.images import Picture, upright_rgb
from .io.tables import spreadsheet_text

LONGEST_SIDE = 512

_COLUMNS = {"image_column_name": "FILE_NAME", "category_column_name": "CATEGORY"}


def write_dataset(
    folder: Path, examples: Iterable[tuple[Picture, str]], suffix: str = ".png"
) -> None:
    """Images are written as upright RGB, since the official harness converts nothing."""
    (folder / "images").mkdir(parents=True)

    def write(number: int, example: tuple[Picture, str]) -> list[str] | str:
        picture, label = example
        try:
            image = upright_rgb(picture, at_least=LONGEST_SIDE)
        except MetaDeltaError as error:
            return str(error)
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        name = f"{number:05d}{suffix}"
        image.save(folder / "images" / name, quality=90, compress_level=1, icc_profile=None)
        return [name, spreadsheet_text(label)]

    with ThreadPoolExecutor() as threads:
        rows = list(threads.map(write, count(), examples))
    if problems := [row for row in rows if isinstance(row, str)]:
        raise MetaDeltaError(f"Replace or remove these images:{listing(problems)}")
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([_COLUMNS.values(), *rows])
    write_json(folder / "info.json", {"dataset_name": folder.name, **_COLUMNS})


def write_splits(root: Path, train: list[str], test: list[str]) -> None:
    write_json(root / SPLITS_FILE, {"meta-train": train, "meta-test": test})
