"""Tables that list images with their labels, and finding the images that they name."""

import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from ...errors import MetaDeltaError, listing
from .folders import may_be_image, subfolders
from .tables import find_columns, read_columns

# The usual names of the two columns. Of the file columns, the first that a table has is used.
FILE_COLUMNS = (
    "file", "file_name", "file_path", "image_path", "path", "image", "img", "image_name",
    "image_id", "id_code", "id",
)  # fmt: skip
LABEL_COLUMNS = (
    "label", "labels", "class", "class_name", "category", "choice", "target", "species", "breed",
    "diagnosis",
)  # fmt: skip

_LABEL_STUDIO = re.compile(r"(?:https?://[^/]+)?/data/(?:upload/(?:\d+/)?|local-files/\?d=)(.+)")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_SAMPLED_ROWS = 50  # This many rows decide which folder holds the images.


def read_annotations(
    table: Path, columns: Sequence[str], images: Path | None = None
) -> list[tuple[Path, str]]:
    """Read a table's file and label columns. Without `images`, their folder is looked for.

    The columns "file" and "label" may also have one of their other usual names.
    """
    rows = read_columns(table, _own_names(table, *columns))
    if not rows:
        raise MetaDeltaError(f"{table} lists no images.")
    names, finder = [name.replace("\\", "/") for name, _ in rows], _Finder(table)
    folder = images or finder.image_folder(names[:: math.ceil(len(names) / _SAMPLED_ROWS)])
    # A missing file keeps its name, and is reported with the broken ones when it is read.
    files = [finder.find(folder, name) or folder / name for name in names]
    _require_distinct(table, files)
    labels = [unicodedata.normalize("NFC", label) for _, label in rows]
    if several := [label for label in labels if label.startswith('{"choices"')]:
        raise MetaDeltaError(f"{table} gives an image several labels. Keep one of {several[0]}.")
    return list(zip(files, labels, strict=True))


def _own_names(table: Path, file: str, label: str) -> tuple[str, str]:
    choices = (
        FILE_COLUMNS if file == "file" else [file],
        LABEL_COLUMNS if label == "label" else [label],
    )
    files, labels = find_columns(table, choices)
    if len(labels) > 1 and "label" not in labels:
        raise MetaDeltaError(
            f"{table} has the columns {' and '.join(labels)}. Rename the one to learn to 'label'."
        )
    return files[0], labels[0]


def _require_distinct(table: Path, files: Sequence[Path]) -> None:
    """One file in both the support and the query set would inflate the score."""
    resolved = cache(Path.resolve)
    counts = Counter(resolved(file.parent) / file.name for file in files)
    if repeated := [str(file) for file, count in counts.items() if count > 1]:
        raise MetaDeltaError(
            f"{table} lists some images more than once. Keep one row each:{listing(repeated)}"
        )


class _Finder:
    """Finds files whose names on disk differ from a table's in extension, case or encoding."""

    def __init__(self, table: Path) -> None:
        self._table = table
        self._entries = cache(_entries_by_name)

    def image_folder(self, names: Sequence[str]) -> Path:
        """The table's own folder, or else the folder in it that has the most of these images."""
        home, stem = self._table.parent, self._table.stem.casefold()

        def found(folder: Path) -> int:
            return sum(self.find(folder, name) is not None for name in names)

        if found(home):
            return home
        # An unpacked archive often repeats its name, as in train/train.
        folders = [sub / sub.name if (sub / sub.name).is_dir() else sub for sub in subfolders(home)]
        counts = {folder: count for folder in folders if (count := found(folder))}
        best = [folder for folder, count in counts.items() if count == max(counts.values())]
        namesakes = [f for f in counts if re.split("[ _-]", f.name.casefold())[0] in stem]
        if len(best := namesakes or best) > 1:
            raise MetaDeltaError(
                f"{self._table} may mean the images in {best[0]} or in {best[1]}. "
                "Move it into the right folder, or add the folder to its file names."
            )
        return best[0] if best else home

    def find(self, folder: Path, name: str) -> Path | None:
        spellings = [name]
        if url := _LABEL_STUDIO.fullmatch(name):
            stored = unquote(url[1])
            spellings += [stored, _UPLOAD_PREFIX.sub("", stored), Path(stored).name]
        return next(filter(None, (self._find_path(folder, Path(s)) for s in spellings)), None)

    def _find_path(self, folder: Path, relative: Path) -> Path | None:
        if (folder / relative).is_file():
            return folder / relative
        for part in relative.parts:
            if (folder / part).is_dir():
                folder /= part
                continue
            if not (matches := self._entries(folder).get(_loose(part))):
                return None
            if len(matches := [m for m in matches if m.name == part] or matches) > 1:
                raise MetaDeltaError(
                    f"{self._table} lists {relative}, which may be {matches[0]} or {matches[1]}. "
                    "Give its whole name."
                )
            folder = matches[0]
        return folder if folder.is_file() else None


def _entries_by_name(folder: Path) -> dict[str, list[Path]]:
    """An image is listed both with and without its extension."""
    entries = defaultdict(list)
    for entry in sorted(folder.iterdir()) if os.access(folder, os.R_OK) and folder.is_dir() else []:
        entries[_loose(entry.name)].append(entry)
        if entry.suffix[1:2].isalpha() and may_be_image(entry):
            entries[_loose(entry.stem)].append(entry)
    return entries


def _loose(name: str) -> str:
    """A Mac stores accents decomposed, Windows ignores case, and uploading replaces spaces."""
    return unicodedata.normalize("NFC", name).casefold().replace(" ", "_")
