"""Folders of class folders, as people keep their images."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from ..errors import MetaDeltaError

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
# Formats that Pillow needs help with still count, so that they are named and not passed over.
_MORE_SUFFIXES = {"", ".heic", ".heif", ".jxl", ".jfif"}
_NOT_PICTURES = {".pdf", ".h5", ".hdf", ".mpg", ".mpeg", ".ps"}


def read_class_folders(root: Path) -> list[tuple[Path, str]]:
    """Each folder of `root` is a class, with all the images below it."""
    suffixes = (set(Image.registered_extensions()) | _MORE_SUFFIXES) - _NOT_PICTURES
    examples = [
        (file, folder.name)
        for folder in _entries(root)
        if folder.is_dir()
        for file in _files_below(folder, {root.resolve()})
        if file.suffix.lower() in suffixes
    ]
    if len({label for _, label in examples}) < 2:
        raise MetaDeltaError(
            f"{root} is neither in the challenge layout, with info/meta_splits.txt, "
            "nor a folder of two or more class folders with images."
        )
    return examples


def _entries(folder: Path) -> list[Path]:
    names = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return sorted(entry for entry in names if entry.name.lower() not in _CLUTTER)


def _files_below(folder: Path, above: set[Path]) -> Iterator[Path]:
    if folder.resolve() in above:  # A link back up.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files_below(entry, above | {folder.resolve()})
        else:
            yield entry
