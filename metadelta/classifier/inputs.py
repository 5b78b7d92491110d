"""Images and labels, in whichever form the user has them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..data.datasets import read_examples
from ..data.io.folders import find_images, read_class_folders
from ..data.io.images import Picture
from ..errors import MetaDeltaError

COLUMNS = ("file", "label")


def as_pictures(images: Any) -> list[Picture]:
    """Take one image, a folder, or any collection of paths, PIL images, arrays or vectors."""
    if isinstance(images, str | os.PathLike):
        return list(find_images([Path(images)]))
    if hasattr(images, "columns"):  # A data frame would iterate over its column names.
        with suppress(ValueError):  # Columns of text are refused below.
            images = images.astype(float)
        images = np.asarray(images)
    if isinstance(images, Image.Image) or _is_one_array(images):
        images = [images]
    return [_as_picture(image, index) for index, image in enumerate(images)]


def labelled(images: Any, labels: Any, fewest_classes: int) -> tuple[list[Picture], np.ndarray]:
    """With no labels, `images` is a folder of class folders, or a CSV of `file` and `label`."""
    if labels is None:
        if not isinstance(images, str | os.PathLike):
            raise MetaDeltaError("Give a label for each image, or a folder of class folders.")
        path = Path(images)
        examples = (
            read_class_folders(path) if path.is_dir() else read_examples(path, COLUMNS, path.parent)
        )
        images, labels = [file for file, _ in examples], [label for _, label in examples]
    pictures, values = as_pictures(images), _as_labels(labels)
    if len(pictures) != len(values):
        raise MetaDeltaError(f"There are {len(pictures)} images but {len(values)} labels.")
    if (found := len(set(values.tolist()))) < fewest_classes:
        raise MetaDeltaError(
            f"Images of {fewest_classes} or more classes are needed, and there are {found}. "
            "In a folder, each class has a folder of its own."
        )
    return pictures, values


def like_classes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Turn labels read from files into a model's own, and refuse what a spreadsheet has bent."""

    def gist(label: object) -> object:
        try:
            return float(str(label))
        except ValueError:
            return str(label).casefold()

    own, alike = {str(c): c for c in classes.tolist()}, {gist(c): c for c in classes.tolist()}
    for label in dict.fromkeys(labels.tolist()):
        if label in own:
            continue
        if classes.dtype.kind != "U" and isinstance(number := gist(label), float):
            own[label] = int(number) if number.is_integer() else number
        elif classes.dtype.kind != "U":
            raise MetaDeltaError(f"The model's labels are numbers, and {label!r} is not.")
        elif gist(label) in alike:
            raise MetaDeltaError(
                f"The label {label!r} is almost the model's {alike[gist(label)]!r}. "
                "Spell it the same, or give the new class a clearly different name."
            )
    return np.array([own.get(label, label) for label in labels.tolist()])


def name_of(picture: Picture, number: int) -> str:
    return str(picture.absolute()) if isinstance(picture, Path) else f"image {number}"


def _is_one_array(images: Any) -> bool:
    shape: Sequence[int] = getattr(images, "shape", ())
    return len(shape) == 3 and shape[2] in (3, 4)


def _as_picture(image: Any, index: int) -> Picture:
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, Image.Image | bytes):
        return image
    array = np.asarray(image)
    if array.ndim == 1 and array.size and array.dtype.kind in "buif":
        return array
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    is_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if not (is_image and array.size and array.dtype.kind in "buif" and array.min() >= 0):
        raise MetaDeltaError(
            f"Image {index} is an array of {array.dtype}, of shape {np.shape(image)}. Give pixels "
            "from 0 up, as (height, width) with 1, 3 or 4 channels before or after; or a vector."
        )
    return array[..., 0] if array.shape[2:] == (1,) else array


def _as_labels(labels: Any) -> np.ndarray:
    given = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    values = np.array(given)
    # NumPy turns a mixture into text, which would not give the user's own labels back.
    if values.ndim != 1 or values.dtype.kind not in "Ubiuf" or values.tolist() != given:
        raise MetaDeltaError("Labels must be all text or all numbers, one an image, none missing.")
    return values
