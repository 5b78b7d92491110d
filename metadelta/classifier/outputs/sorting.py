"""Sorting images into a folder for each class. The originals are only ever read."""

import filecmp
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

from ...system.files import atomic
from .predictions import Prediction

REVIEW = "_review"

_MAX_STEM_BYTES = 230  # File systems allow 255 for the whole name.


def sort_images(
    predictions: Iterable[Prediction],
    labels: Sequence[str],
    root: Path,
    review_below: float,
    link: bool,
) -> None:
    """Copy or link each image into its label's folder. The caller holds the lock on `root`."""
    folders = _folder_names(labels)
    for prediction in predictions:
        if not prediction.readable:
            continue
        is_sure = prediction.confidence is not None and prediction.confidence >= review_below
        _place(prediction.file, root / (folders[prediction.label] if is_sure else REVIEW), link)


def _folder_names(labels: Sequence[str]) -> dict[str, str]:
    """Return names that are safe on any file system, and distinct where it ignores case."""
    names, taken = {}, {REVIEW}
    for label in labels:
        safe = re.sub(r'[\\/:*?"<>|\x00-\x1f]|^\.|[. ]$', "_", label[:60]) or "_"
        options = (f"{safe} ({n})" if n > 1 else safe for n in count(1))
        names[label] = next(name for name in options if name.casefold() not in taken)
        taken.add(names[label].casefold())
    return names


def _place(file: Path, folder: Path, link: bool) -> None:
    """Nothing is overwritten, and an image that is there already is not put there again."""
    folder.mkdir(parents=True, exist_ok=True)
    for target in (folder / name for name in _file_names(file)):
        if not os.path.lexists(target):
            break
        if target.exists() and filecmp.cmp(file, target, shallow=False):
            return
    if link:
        target.symlink_to(file.resolve())
    else:
        with atomic(target, locked=True) as scratch:
            scratch.chmod(0o600)  # The copy is private until it has the original's mode.
            shutil.copy2(file, scratch)


def _file_names(file: Path) -> Iterator[str]:
    """Yield the file's own name, and then others in case that is taken."""
    yield file.name
    # A checksum of the path finds a free name at once, however many images share a name.
    stem = os.fsencode(file.stem)[:_MAX_STEM_BYTES].decode(errors="ignore")
    for attempt in count():
        yield f"{stem}-{zlib.crc32(bytes(file.absolute()), attempt):08x}{file.suffix}"
