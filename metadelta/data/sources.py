"""Labelled images in the forms that `metadelta data convert` and `pretrain` read."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import MetaDeltaError
from ..system.files import read_json
from .datasets import read_dataset, read_examples
from .io.folders import read_class_folders
from .io.images import Picture, to_eight_bits

_ARRAY_PAIRS = [("x", "y"), ("images", "labels"), ("x_train", "y_train"), ("x_test", "y_test")]


@dataclass(frozen=True)
class Source:
    name: str
    examples: list[tuple[Picture, str]]


def read_source(
    path: Path, columns: tuple[str, str] = ("file", "label"), allow_vectors: bool = False
) -> Source:
    """`columns` name a CSV's file and label columns."""
    if not path.exists():
        raise MetaDeltaError(f"There is nothing at {path}.")
    name = path.resolve().name if path.is_dir() else path.stem
    if (path / "dataset_spec.json").is_file():
        return Source(name, list(_tfrecords(path)))
    if (path / "info.json").is_file():
        dataset = read_dataset(path)
        return Source(
            name,
            [
                (f, dataset.class_names[c])
                for f, c in zip(dataset.files, dataset.labels, strict=True)
            ],
        )
    if path.is_dir():
        if not (examples := read_class_folders(path)):
            raise MetaDeltaError(f"{path} has no class folders with images in them.")
        return Source(name, [*examples])
    if path.suffix.lower() == ".npz":
        return Source(name, list(_archive(path, allow_vectors)))
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return Source(name, [*read_examples(path, columns, path.parent)])
    raise MetaDeltaError(f"{path} is not a folder, a .csv file or a .npz archive.")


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
        if labels.size != len(images):
            raise MetaDeltaError(
                f"{path} needs one label an image, not {labels.shape} for {len(images)}."
            )
        labels = labels.ravel()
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
    if images.ndim == 4 and images.shape[3] not in (1, 3, 4):
        images = images.transpose(0, 2, 3, 1)
    if images.ndim not in (3, 4) or images.shape[3:] not in ((), (1,), (3,), (4,)):
        raise MetaDeltaError(
            f"{path}: images must have the shape (count, height, width), with 1, 3 or 4 channels "
            f"before or after, not {images.shape}."
        )
    if not images.min() >= 0:
        raise MetaDeltaError(f"{path} has negative or NaN pixels. Scale them to run from 0 to 1.")
    if images.max() <= 1:
        images = images.astype(np.float32)
    return to_eight_bits(images[..., 0] if images.shape[3:] == (1,) else images)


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
