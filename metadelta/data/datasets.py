"""Data in the challenge layout: `info/meta_splits.txt`, and a folder a data set."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..errors import MetaDeltaError, listing
from ..files import read_json
from .tables import read_columns

SPLITS_FILE = Path("info", "meta_splits.txt")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Image files with their classes. Class ids follow first appearance."""

    name: str
    files: Sequence[Path]
    labels: np.ndarray
    class_names: Sequence[str]

    @classmethod
    def of(cls, name: str, examples: Sequence[tuple[Path, str]]) -> "Dataset":
        ids: dict[str, int] = {}
        labels = [
            ids.setdefault(unicodedata.normalize("NFC", label), len(ids)) for _, label in examples
        ]
        return cls(name, [file for file, _ in examples], np.array(labels, np.int64), list(ids))

    @cached_property
    def rows_by_class(self) -> list[np.ndarray]:
        return group_rows(self.labels)


def group_rows(labels: np.ndarray) -> list[np.ndarray]:
    """For labels 0 to n - 1, the rows that have each, in order."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def sample_data() -> Path:
    """The sample data: inside the package when installed, beside it in a clone."""
    package = Path(__file__).parents[1]
    inside = package / "sample_data"
    return inside if inside.is_dir() else package.with_name("sample_data")


def read_split(root: Path, split: str) -> list[Dataset]:
    """Read the data sets of "meta-train" or "meta-test". No image is opened."""
    path = root / SPLITS_FILE
    if not root.is_dir():
        raise MetaDeltaError(f"There is no data folder at {root}.")
    if not path.is_file():
        raise MetaDeltaError(
            f"{path} is missing, so {root} is not in the challenge layout. "
            "'metadelta data convert' writes that layout."
        )
    splits = read_json(path)
    names = splits.get(split)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise MetaDeltaError(f"{path} needs a list of data set names under {split!r}.")
    if split == "meta-test" and not names:
        raise MetaDeltaError(f"{path} lists no data set under 'meta-test'.")
    return [read_dataset(root / name) for name in dict.fromkeys(names)]


def read_dataset(folder: Path) -> Dataset:
    info = read_json(folder / "info.json")
    keys = ("image_column_name", "category_column_name")
    for key in keys:
        if not isinstance(info.get(key), str):
            raise MetaDeltaError(f"{folder / 'info.json'} must name a CSV column under {key!r}.")
    examples = read_examples(folder / "labels.csv", [info[key] for key in keys], folder / "images")
    return Dataset.of(folder.name, examples)


def read_examples(table: Path, columns: Sequence[str], images: Path) -> list[tuple[Path, str]]:
    """Read a CSV's file and label columns. File names are relative to `images`."""
    rows = [(name.replace("\\", "/"), label) for name, label in read_columns(table, columns)]
    if not rows:
        raise MetaDeltaError(f"{table} lists no images.")
    # One file in both the support and the query set would inflate the score.
    if repeated := [name for name, n in Counter(name for name, _ in rows).items() if n > 1]:
        raise MetaDeltaError(
            f"{table} lists some images more than once. Keep one row each:{listing(repeated)}"
        )
    return [(images / name, label) for name, label in rows]


def require_files(datasets: Sequence[Dataset]) -> None:
    files = (file for dataset in datasets for file in dataset.files)
    if missing := [os.fspath(file) for file in files if not file.is_file()]:
        raise MetaDeltaError(
            f"Listed images are missing. Restore them or delete their rows:{listing(missing)}"
        )
