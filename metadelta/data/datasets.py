"""Data in the challenge layout: `info/meta_splits.txt`, and a folder a data set.

Bundles hold this module for `Dataset` but not the file readers, which are imported on use.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..errors import MetaDeltaError, listing
from ..system.files import read_json

SPLITS_FILE = Path("info", "meta_splits.txt")
SPLITS = ("meta-train", "meta-test")
TEST_SHARE = 0.4

_FEWEST_TEST_CLASSES = 5

T = TypeVar("T")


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
        labels = [ids.setdefault(label, len(ids)) for _, label in examples]
        return cls(name, [file for file, _ in examples], np.array(labels, np.int64), list(ids))

    @property
    def examples(self) -> list[tuple[Path, str]]:
        return [(f, self.class_names[c]) for f, c in zip(self.files, self.labels, strict=True)]

    @cached_property
    def rows_by_class(self) -> list[np.ndarray]:
        return group_rows(self.labels)


def group_rows(labels: np.ndarray) -> list[np.ndarray]:
    """For labels 0 to n - 1, the rows that have each, in order."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def shipped(name: str) -> Path:
    """A top-level folder of the project: in the package when installed, beside it in a clone."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.with_name(name)


def read_split(root: Path, split: str) -> list[Dataset]:
    """Read the data sets of "meta-train" or "meta-test". No image is opened.

    A folder of class folders is split by class, always in the same way.
    """
    from .sources import read_folder

    if not root.is_dir():
        raise MetaDeltaError(f"There is no data folder at {root}.")
    if (root / SPLITS_FILE).is_file():
        return [read_dataset(root / name) for name in split_names(root, split)]
    if any(root.glob("*/labels.csv")):  # Its data sets must not be taken for classes.
        raise MetaDeltaError(
            f"{root / SPLITS_FILE} is missing. It must list the data sets, as in "
            '{"meta-train": ["A", "B"], "meta-test": ["C"]}.'
        )
    examples = read_folder(root)
    if len({label for _, label in examples}) < 2:
        raise MetaDeltaError(
            f"{root} is neither in the challenge layout, with {SPLITS_FILE}, "
            "nor a folder of two or more class folders with images."
        )
    examples = split_classes(examples)[SPLITS.index(split)]
    return [Dataset.of(f"{root.resolve().name} ({split})", examples)] if examples else []


def split_names(root: Path, split: str) -> list[str]:
    path = root / SPLITS_FILE
    splits = read_json(path)
    for key in SPLITS:
        if not isinstance(splits.get(key), list) or not all(
            isinstance(n, str) for n in splits[key]
        ):
            raise MetaDeltaError(f"{path} needs a list of data set names under {key!r}.")
    if not splits["meta-test"]:
        raise MetaDeltaError(f"{path} lists no data set under 'meta-test'.")
    if both := set(splits["meta-train"]) & set(splits["meta-test"]):
        raise MetaDeltaError(f"{path} lists {min(both)} for training and for testing. Keep one.")
    return list(dict.fromkeys(splits[split]))


def split_classes(
    examples: Sequence[tuple[T, str]], share: float = TEST_SHARE, seed: int = 93
) -> tuple[list[tuple[T, str]], list[tuple[T, str]]]:
    """Return the examples for meta-training and for meta-testing, with no class in common."""
    classes = sorted({label for _, label in examples})
    count = max(_FEWEST_TEST_CLASSES, round(share * len(classes)))
    count = count if len(classes) - count >= 2 else len(classes)
    tested = {classes[i] for i in np.random.RandomState(seed).permutation(len(classes))[:count]}
    return [e for e in examples if e[1] not in tested], [e for e in examples if e[1] in tested]


def read_dataset(folder: Path) -> Dataset:
    """Read one data set, as in Meta-Album: `info.json`, `labels.csv` and `images/`."""
    from .io.annotations import read_annotations

    info = read_json(folder / "info.json")
    keys = ("image_column_name", "category_column_name")
    for key in keys:
        if not isinstance(info.get(key), str):
            raise MetaDeltaError(f"{folder / 'info.json'} must name a CSV column under {key!r}.")
    columns = [info[key] for key in keys]
    return Dataset.of(
        folder.name, read_annotations(folder / "labels.csv", columns, folder / "images")
    )


def require_files(datasets: Sequence[Dataset]) -> None:
    files = (file for dataset in datasets for file in dataset.files)
    if missing := [os.fspath(file) for file in files if not file.is_file()]:
        raise MetaDeltaError(
            f"Listed images are missing. Restore them or delete their rows:{listing(missing)}"
        )
