"""Images and labels, in whichever form the user has them."""

import io
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..data.io.annotations import FILE_COLUMNS
from ..data.io.arrays import channels_last, is_brightness
from ..data.io.folders import find_images
from ..data.io.images import Picture
from ..data.io.labels import label_key, require_clear_labels
from ..data.sources import Split, read_source
from ..errors import MetaDeltaError

_ENCODED = bytes | bytearray | memoryview


def as_pictures(images: Any) -> list[Picture]:
    """Take one image, a folder, or any collection of images or vectors.

    An image is a path, a file's bytes, an open file, a PIL image, or an array or tensor of shape
    (height, width), with 1, 3 or 4 channels before or after. A matrix's rows are vectors.
    """
    if isinstance(images, str | os.PathLike):
        return list(find_images([Path(images)]))
    if hasattr(images, "columns"):
        images = _frame_rows(images)
    if _is_one_image(images):
        images = [images]
    if not isinstance(images, Iterable) and not hasattr(images, "__getitem__"):
        raise MetaDeltaError(f"Give images, such as a folder or a list of paths, not {images!r}.")
    return [_as_picture(image, index) for index, image in enumerate(images)]


def labelled(
    images: Any, labels: Any, fewest_classes: int, split: Split = "train"
) -> tuple[list[Picture], np.ndarray]:
    """With no labels, `images` is a path for `read_source`, which also takes the `split`."""
    if labels is None:
        if not isinstance(images, str | os.PathLike):
            raise MetaDeltaError("Give a label for each image, or a folder of class folders.")
        examples = read_source(Path(images), allow_vectors=True, split=split).examples
        images, labels = [picture for picture, _ in examples], [label for _, label in examples]
    values = as_labels(labels)
    if len(values) > 1 and _is_channels_first(images):  # The labels show that these are grey.
        images = list(images)
    pictures = as_pictures(images)
    if len(pictures) != len(values):
        raise MetaDeltaError(f"There are {len(pictures)} images but {len(values)} labels.")
    if (found := len(set(values.tolist()))) < fewest_classes:
        raise MetaDeltaError(
            f"Images of {fewest_classes} or more classes are needed, and there are {found}. "
            "In a folder, each class has a folder of its own."
        )
    return pictures, values


def like_classes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Turn text labels into a model's own, and refuse one that is almost one of its classes.

    A spreadsheet may have turned "007" into "7", and a person "cat" into "Cat".
    """
    if labels.dtype.kind != "U":
        return labels

    def key(label: object) -> object:
        try:
            return float(str(label))
        except ValueError:
            return label_key(str(label))

    own, alike = {str(c): c for c in classes.tolist()}, {key(c): c for c in classes.tolist()}
    for label in dict.fromkeys(labels.tolist()):
        if label in own:
            continue
        if classes.dtype.kind != "U" and isinstance(number := key(label), float):
            own[label] = int(number) if number.is_integer() else number
        elif classes.dtype.kind != "U":
            raise MetaDeltaError(f"The model's labels are numbers, and {label!r} is not.")
        elif key(label) in alike:
            raise MetaDeltaError(
                f"The label {label!r} is almost the model's {alike[key(label)]!r}. "
                "Spell it the same, or give the new class a clearly different name."
            )
    return np.array([own.get(label, label) for label in labels.tolist()])


def names_of(pictures: Sequence[Picture], taken: Sequence[str] = ()) -> list[str]:
    """Absolute paths. An image that is no file is "image N", with a number that is not taken."""
    numbers = (int(found[1]) for name in taken if (found := re.fullmatch(r"image (\d+)", name)))
    first = max(len(taken), max(numbers, default=-1) + 1)
    return [
        str(picture.absolute()) if isinstance(picture, Path) else f"image {number}"
        for number, picture in enumerate(pictures, first)
    ]


def _frame_rows(frame: Any) -> np.ndarray:
    """Rows of numbers are vectors. Otherwise the only column, or the file column, has images."""
    files = [c for name in FILE_COLUMNS for c in frame.columns if str(c).casefold() == name]
    with suppress(ValueError, TypeError):
        return np.asarray(frame).astype(float)
    if not files and len(frame.columns) != 1:
        raise MetaDeltaError(
            f"The table has the columns {list(frame.columns)}. "
            "Give its column of images, or only columns of numbers."
        )
    return np.asarray(frame[(files or list(frame.columns))[0]])


def _is_one_image(images: Any) -> bool:
    if isinstance(images, Image.Image | _ENCODED) or hasattr(images, "read"):
        return True
    shape: Sequence[int] = getattr(images, "shape", ())
    return (len(shape) == 3 and shape[2] in (1, 3, 4)) or _is_channels_first(images)


def _is_channels_first(images: Any) -> bool:
    """Whether a 3-D array is one RGB image, or RGBA with a flat alpha, and not several greys."""
    shape: Sequence[int] = getattr(images, "shape", ())
    if len(shape) != 3 or shape[2] in (1, 3, 4) or 0 in shape:
        return False
    return shape[0] == 3 or (shape[0] == 4 and bool(images[3].min() == images.max() > 0))


def _as_picture(image: Any, index: int) -> Picture:
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, Image.Image):
        return image
    if isinstance(image, _ENCODED):
        return bytes(image)
    if hasattr(image, "read"):
        return _contents(image, index)
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
    array = np.asarray(image)
    if array.shape == (1,) and isinstance(array[0], str | os.PathLike):  # A column of paths.
        return Path(array[0])
    if array.ndim == 1 and array.size and array.dtype.kind in "buif":
        return array
    if (stack := channels_last(array[None])) is None or not is_brightness(stack):
        raise MetaDeltaError(
            f"Image {index} is an array of {array.dtype}, of shape {array.shape}. Give pixels "
            "from 0 up, as (height, width) with 1, 3 or 4 channels before or after; or a vector."
        )
    return stack[0]


def _contents(file: Any, index: int) -> bytes:
    """Read from the start, since a buffer that was just written or read stands at its end."""
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise MetaDeltaError(f"Image {index} must be a file that is open in binary mode ('rb').")
    with suppress(AttributeError, OSError):  # A stream cannot seek.
        file.seek(0)
    return bytes(file.read())


def as_labels(labels: Any) -> np.ndarray:
    """One label or several, as an array of text or of numbers."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels]
    if getattr(labels, "shape", ())[1:] == (1,):  # This is a table or matrix of one column.
        labels = np.asarray(labels)[:, 0]
    given = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    values = np.array(given)
    # NumPy turns a mixture into text, which would not give the user's own labels back.
    if values.ndim != 1 or values.dtype.kind not in "Ubiuf" or values.tolist() != given:
        raise MetaDeltaError("Labels must be all text or all numbers, one an image, none missing.")
    if values.dtype.kind == "U":
        require_clear_labels(given)
    return values
