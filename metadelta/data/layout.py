"""Writing data in the challenge layout."""

import csv
from collections.abc import Iterable
from pathlib import Path

from ..system.files import write_json
from .datasets import SPLITS_FILE
from .io.images import Picture, read_thumbnail
from .io.parallel import decode_all
from .io.tables import spreadsheet_text

LONGEST_SIDE = 512

_COLUMNS = {"image_column_name": "FILE_NAME", "category_column_name": "CATEGORY"}


def write_dataset(
    folder: Path, examples: Iterable[tuple[Picture, str]], suffix: str = ".png"
) -> None:
    """Images are written as upright RGB, since the official harness converts nothing."""
    (folder / "images").mkdir(parents=True)

    def write(numbered: tuple[int, tuple[Picture, str]]) -> list[str]:
        number, (picture, label) = numbered
        image, name = read_thumbnail(picture, LONGEST_SIDE), f"{number:05d}{suffix}"
        image.save(folder / "images" / name, quality=90, compress_level=1, icc_profile=None)
        return [name, spreadsheet_text(label)]

    rows = list(decode_all(write, enumerate(examples)))
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([_COLUMNS.values(), *rows])
    write_json(folder / "info.json", {"dataset_name": folder.name, **_COLUMNS})


def write_splits(root: Path, train: list[str], test: list[str]) -> None:
    write_json(root / SPLITS_FILE, {"meta-train": train, "meta-test": test})
