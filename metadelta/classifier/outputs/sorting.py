"""Sorting images into a folder a class. The originals are only ever read."""

import filecmp
import re
import shutil
import zlib
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from ...system.files import atomic
from .predictions import UNREADABLE, Prediction

REVIEW = "_review"


def sort_images(
    predictions: Iterable[Prediction],
    labels: Sequence[str],
    root: Path,
    review_below: float,
    link: bool,
) -> None:
    folders = _folder_names(labels)
    for prediction in predictions:
        if prediction.confidence is None and prediction.label == UNREADABLE:
            continue
        is_sure = prediction.confidence is not None and prediction.confidence >= review_below
        _place(prediction.file, root / (folders[prediction.label] if is_sure else REVIEW), link)


def _folder_names(labels: Sequence[str]) -> dict[str, str]:
    """Safe on any file system, and distinct even where it ignores case."""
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
    target = folder / file.name
    if not (_is_free(target) or _same(file, target)):
        # Named after where it came from, so that a thousand of one name cost no more than two.
        target = folder / f"{file.stem}-{zlib.crc32(bytes(file.absolute())):08x}{file.suffix}"
    if not _is_free(target):
        return
    if link:
        target.symlink_to(file.resolve())
    else:
        with atomic(target) as scratch:
            shutil.copy2(file, scratch)


def _is_free(target: Path) -> bool:
    return not (target.exists() or target.is_symlink())


def _same(file: Path, target: Path) -> bool:
    return target.exists() and filecmp.cmp(file, target, shallow=False)
