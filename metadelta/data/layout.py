"""Writing data in the challenge layout."""

import csv
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from ..files import write_json
from .datasets import SPLITS_FILE

_COLUMNS = {"image_column_name": "FILE_NAME", "category_column_name": "CATEGORY"}


def write_dataset(
    folder: Path, examples: Iterable[tuple[Image.Image, str]], suffix: str = ".png"
) -> None:
    (folder / "images").mkdir(parents=True)
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(_COLUMNS.values())
        for number, (image, label) in enumerate(examples):
            name = f"{number:05d}{suffix}"
            # The official harness never converts, and fails on anything but RGB.
            image.convert("RGB").save(folder / "images" / name, quality=90)
            table.writerow([name, label])
    write_json(folder / "info.json", {"dataset_name": folder.name, **_COLUMNS})


def write_splits(root: Path, train: list[str], test: list[str]) -> None:
    write_json(root / SPLITS_FILE, {"meta-train": train, "meta-test": test})
