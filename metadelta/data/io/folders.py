"""Finding the images in folders, and saying what was passed over."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from ...errors import MetaDeltaError, listing

# Operating systems and tools leave these behind. They are passed over without a word.
_CLUTTER = re.compile(
    r"__macosx|thumbs\.db|desktop\.ini|@eadir|\._.*|\.trash.*"
    r"|\.(ds_store|git\w*|keep|svn|hg|dvc|cache|ipynb_checkpoints|thumbnails|directory)"
)
# Formats that Pillow needs help with count as images, so that reading them works or is an error.
_MORE_SUFFIXES = {".heic", ".heif", ".hif", ".jxl", ".jfif"}
_NOT_PICTURES = {".pdf", ".h5", ".hdf", ".mpg", ".mpeg", ".ps"}


class PassedOverWarning(UserWarning):
    """Some of the folders or files that were given are not used."""


@dataclass
class PassedOver:
    """The folders and files that a search has not used. Each folder follows its reason."""

    folders: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    def __str__(self) -> str:
        parts = []
        if self.folders:
            named = listing(self.folders, most=len(self.folders))
            parts.append(f"Passed over {_count(len(self.folders), 'folder')}:{named}")
        if self.files:
            kinds = Counter(file.suffix or "with no extension" for file in self.files)
            counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(10))
            # One file of each kind comes first, so that many of one kind do not hide the rest.
            firsts = {file.suffix: file for file in reversed(self.files)}.values()
            named = listing([str(file) for file in dict.fromkeys([*sorted(firsts), *self.files])])
            parts.append(f"Passed over {_count(len(self.files), 'file')} ({counts}):{named}")
        return "\n".join(parts)

    def warn(self) -> None:
        # Unlike `warnings.warn`, this shows the message every time, and no line of our source.
        if message := str(self):
            warnings.warn_explicit(message, PassedOverWarning, "metadelta", 0)


def find_images(paths: Iterable[Path], skip: Path | None = None) -> Iterator[Path]:
    """Yield the files that are named, and the images below the folders but not below `skip`."""
    passed = PassedOver()
    for path in paths:
        if not path.exists():
            raise MetaDeltaError(f"There is nothing at {path}.")
        if path.is_dir():
            yield from images_below(path, passed, {skip.resolve()} if skip else set())
        else:
            yield path
    passed.warn()


def read_class_folders(root: Path, passed: PassedOver) -> list[tuple[Path, str]]:
    """Each folder of `root` is a class, with all the images below it."""
    examples = []
    for entry in _visible_entries(root, passed):
        if not entry.is_dir():
            passed.files.append(entry)
        elif files := list(images_below(entry, passed, {root.resolve()})):
            examples += [(file, unicodedata.normalize("NFC", entry.name)) for file in files]
        else:
            passed.folders.append(f"{entry} is not a class, since it has no images of known kinds.")
    return examples


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in _visible_entries(folder, PassedOver()) if entry.is_dir()]


def images_below(folder: Path, passed: PassedOver, closed: set[Path]) -> Iterator[Path]:
    """The `closed` folders are not entered, which also ends a loop of links."""
    if folder.resolve() in closed:
        return
    for entry in _visible_entries(folder, passed):
        if entry.is_dir():
            yield from images_below(entry, passed, closed | {folder.resolve()})
        elif may_be_image(entry):
            yield entry
        else:
            passed.files.append(entry)


def may_be_image(file: Path) -> bool:
    suffix = file.suffix.lower()
    # What follows the dot in "scan 1.2" or "IMG 2024.05.01 noon" is no extension.
    if suffix in _MORE_SUFFIXES or not re.fullmatch(r"\.\d?[a-z][a-z\d]*", suffix):
        return True
    return suffix in Image.registered_extensions() and suffix not in _NOT_PICTURES


def _visible_entries(folder: Path, passed: PassedOver) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if _CLUTTER.fullmatch(entry.name.lower()):
            continue
        if not entry.name.startswith("."):
            yield entry
        elif entry.is_dir():
            passed.folders.append(f"{entry} is hidden. To use it, remove the dot from its name.")
        else:
            passed.files.append(entry)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
