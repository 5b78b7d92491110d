"""The one reader of labelled images, for every command that takes them."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ..errors import MetaDeltaError
from ..system.files import read_json
from .datasets import SPLITS_FILE, read_dataset
from .io.annotations import FILE_COLUMNS, LABEL_COLUMNS, read_annotations
from .io.arrays import channels_last, is_brightness, to_eight_bits
from .io.folders import PassedOver, images_below, read_class_folders, subfolders
from .io.images import Picture
from .io.labels import require_clear_labels
from .io.tables import NoSuchColumns, find_columns

COLUMNS = ("file", "label")

Split = Literal["train", "test"]

_ARRAY_PAIRS = [("x", "y"), ("images", "labels"), ("x_train", "y_train"), ("x_test", "y_test")]
_NOT_TABLES = (".gz", ".jpeg", ".jpg", ".npy", ".parquet", ".png", ".tar", ".xls", ".xlsx", ".zip")
_HUGGING_FACE_TABLES = ("metadata.csv", "metadata.jsonl")
_OTHER_TABLES = ("{split}.csv", "{split}_labels.csv", "labels.csv")
_SPLIT_FOLDER = re.compile(
    r"(?:seg_|meta_)?(train|test|val|dev|eval)(?:ing|id|idation|uation)?[ _-]?(?:set|data|images)?"
)


@dataclass(frozen=True)
class Source:
    """A data set's name, and its images with their labels."""

    name: str
    examples: list[tuple[Picture, str]]


def read_source(
    path: Path,
    columns: tuple[str, str] = COLUMNS,
    allow_vectors: bool = False,
    split: Split = "train",
) -> Source:
    """Read a folder, a table or a NumPy archive. No image is decoded.

    `columns` name a table's file and label columns. `split` chooses between a folder's `train/`
    and `test/`. What a folder holds besides is named in a `PassedOverWarning`.
    """
    if not path.exists():
        raise MetaDeltaError(f"There is nothing at {path}.")
    examples: Sequence[tuple[Picture, str]]
    if (path / "dataset_spec.json").is_file():
        examples = list(_tfrecords(path))
    elif path.is_dir():
        if not (examples := read_folder(path, columns, split)):
            raise MetaDeltaError(
                f"{path} has no class folders with images in them. Give each class a folder of "
                "its own, or give a CSV with the columns file and label."
            )
    elif path.suffix.lower() == ".npz":
        examples = list(_archive(path, allow_vectors))
    elif path.suffix.lower() in _NOT_TABLES:
        raise MetaDeltaError(f"{path} is not a folder, a CSV or JSON table, or a .npz archive.")
    else:
        examples = _clearly_labelled(read_annotations(path, columns), path)
    return Source(path.resolve().name if path.is_dir() else path.stem, list(examples))


def read_folder(
    root: Path, columns: tuple[str, str] = COLUMNS, split: Split = "train"
) -> list[tuple[Path, str]]:
    """Read class folders, or the table that labels a folder's images."""
    if (root / SPLITS_FILE).is_file():
        raise MetaDeltaError(f"{root} holds several data sets. Give the folder of one of them.")
    if (root / "info.json").is_file() and (root / "labels.csv").is_file():
        return read_dataset(root).examples
    passed = PassedOver()
    examples = _clearly_labelled(_folder_examples(root, columns, split, passed), root)
    passed.warn()
    return examples


def _folder_examples(
    root: Path, columns: tuple[str, str], split: Split, passed: PassedOver
) -> list[tuple[Path, str]]:
    folders, splits = subfolders(root), _split_folders(root)
    has_classes = len(folders) > 1 and not splits and root / "images" not in folders
    tables = _HUGGING_FACE_TABLES if has_classes else _HUGGING_FACE_TABLES + _OTHER_TABLES
    for table in (root / name.format(split=split) for name in tables):
        if _labels_images(table, columns):
            examples = read_annotations(table, columns)
            listed = {file for file, _ in examples}
            passed.files += [f for f in images_below(root, PassedOver(), set()) if f not in listed]
            return examples
    if not splits:
        return read_class_folders(root, passed)
    wanted = ["train"] if split == "train" else ["test", "val", "eval", "dev"]
    if not (chosen := next((splits[kind] for kind in wanted if kind in splits), None)):
        names = ", ".join(folder.name for folder in splits.values())
        raise MetaDeltaError(f"{root} has no {split} split. Give one of its folders: {names}.")
    passed.folders += [f"{f} is not used; {chosen.name}/ is." for f in folders if f != chosen]
    return _folder_examples(chosen, columns, split, passed)


def _split_folders(root: Path) -> dict[str, Path]:
    """The folders that are splits, by kind. A `train` beside `bus` and `car` is a class."""
    folders = subfolders(root)
    splits = {m[1]: f for f in folders if (m := _SPLIT_FOLDER.fullmatch(f.name.casefold()))}
    if len(folders) == len(splits) == 1:
        has_table = any((folders[0] / name).is_file() for name in _HUGGING_FACE_TABLES)
        return splits if has_table or subfolders(folders[0]) else {}
    # Among many classes, two such names are chance, unless they hold class folders themselves.
    is_nested = all(map(subfolders, splits.values()))
    return splits if len(splits) > 1 and (is_nested or 2 * len(splits) > len(folders)) else {}


def _labels_images(table: Path, columns: tuple[str, str]) -> bool:
    if not table.is_file():
        return False
    try:
        find_columns(table, [(columns[0], *FILE_COLUMNS), (columns[1], *LABEL_COLUMNS)])
    except NoSuchColumns:
        return False
    return True


def _clearly_labelled(examples: list[tuple[Path, str]], path: Path) -> list[tuple[Path, str]]:
    require_clear_labels((label for _, label in examples), where=f"{path}: ")
    return examples


def _archive(path: Path, allow_vectors: bool) -> Iterator[tuple[Picture, str]]:
    try:
        with np.load(path) as archive:
            keys = {key.lower(): key for key in archive}
            pairs = [
                (archive[keys[x]], archive[keys[y]]) for x, y in _ARRAY_PAIRS if {x, y} <= set(keys)
            ]
            names = archive[keys["class_names"]] if "class_names" in keys else None
    except (OSError, ValueError, TypeError, zipfile.BadZipFile) as error:
        raise MetaDeltaError(f"{path} is not a NumPy archive of plain arrays ({error}).") from error
    if not pairs:
        wanted = "; ".join(" and ".join(pair) for pair in _ARRAY_PAIRS)
        raise MetaDeltaError(f"{path} holds {', '.join(keys.values())}. It needs one of: {wanted}.")
    for images, labels in pairs:
        if not images.ndim or not 0 < labels.size == len(images):
            raise MetaDeltaError(
                f"{path} needs one label an image, not {labels.shape} for {images.shape}."
            )
        labels = labels.ravel()
        if labels.dtype.kind == "f" and np.isnan(labels).any():
            raise MetaDeltaError(f"{path} has labels that are NaN. Fill them in or leave them out.")
        if labels.dtype.kind == "f" and (labels == labels.round()).all():
            labels = labels.astype(int)
        if names is not None and labels.dtype.kind in "iu":
            if not 0 <= labels.min() <= labels.max() < len(names):
                raise MetaDeltaError(f"{path}: labels must count from 0 through class_names.")
            labels = names[labels]
        pictures = images if allow_vectors and images.ndim == 2 else _pictures(images, path)
        yield from zip(pictures, labels.astype(str).tolist(), strict=True)


def _pictures(images: np.ndarray, path: Path) -> np.ndarray:
    """One scale for the whole array, so that dark images stay dark."""
    if (stack := channels_last(images)) is None:
        raise MetaDeltaError(
            f"{path}: images must have the shape (count, height, width), with 1, 3 or 4 channels "
            f"before or after, not {images.shape}."
        )
    if not is_brightness(stack):
        raise MetaDeltaError(f"{path} has negative or NaN pixels. Scale them to run from 0 to 1.")
    return to_eight_bits(stack.astype(np.float32, copy=False) if stack.max() <= 1 else stack)


def _tfrecords(folder: Path) -> Iterator[tuple[Picture, str]]:
    """The 2021 format: one `<class id>.tfrecords` a class, of encoded images."""
    try:
        from tfrecord.reader import tfrecord_loader
    except ImportError as error:
        raise MetaDeltaError("Reading TFRecords needs MetaDelta's 'data' extra.") from error
    names = read_json(folder / "dataset_spec.json").get("class_names", {})
    for file in sorted(folder.glob("*.tfrecords")):
        try:
            for record in tfrecord_loader(str(file), None, {"image": "byte"}):
                yield bytes(record["image"]), str(names.get(file.stem, file.stem))
        except Exception as error:  # The reader and protobuf each raise their own kinds.
            raise MetaDeltaError(f"{file} is cut short or damaged ({error}).") from error
