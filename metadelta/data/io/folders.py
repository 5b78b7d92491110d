"""Folders of class folders, as people keep their images."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from ...errors import MetaDeltaError

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
# Formats that Pillow needs help with still count, so that they are named and not passed over.
_MORE_SUFFIXES = {".heic", ".heif", ".jxl", ".jfif"}
_NOT_PICTURES = {".pdf", ".h5", ".hdf", ".mpg", ".mpeg", ".ps"}


def read_class_folders(root: Path) -> list[tuple[Path, str]]:
    """Each folder of `root` is a class, with all the images below it."""
    return [
        (file, unicodedata.normalize("NFC", folder.name))
        for folder in _entries(root)
        if folder.is_dir()
        for file in _images_below(folder, {root.resolve()})
    ]


def find_images(paths: Iterable[Path], skip: Path | None = None) -> Iterator[Path]:
    """The files that are named, and the images below the folders, except those below `skip`."""
    for path in paths:
        if not path.exists():
            raise MetaDeltaError(f"There is nothing at {path}.")
        yield from (
            _images_below(path, {skip.resolve()} if skip else set()) if path.is_dir() else [path]
        )


def _entries(folder: Path) -> list[Path]:
    names = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return sorted(entry for entry in names if entry.name.lower() not in _CLUTTER)


def _images_below(folder: Path, closed: set[Path]) -> Iterator[Path]:
    if folder.resolve() in closed:  # Which also ends a loop of links.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _images_below(entry, closed | {folder.resolve()})
        elif _may_be_image(entry.suffix.lower()):
            yield entry


def _may_be_image(suffix: str) -> bool:
    # What follows the dot in "scan 1.2" or "IMG 2024.05.01 noon" is no extension.
    if suffix in _MORE_SUFFIXES or not re.fullmatch(r"\.\d?[a-z][a-z\d]*", suffix):
        return True
    return suffix in Image.registered_extensions() and suffix not in _NOT_PICTURES
