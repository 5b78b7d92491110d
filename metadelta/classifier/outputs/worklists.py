"""CSV files of images for a person to go through: suggestions, and the ranking of `review`."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...data.io.tables import spreadsheet_text
from ...system.files import atomic
from .predictions import name_from

SUGGESTIONS_HEADER = ("file", "label", "guess")
REVIEW_HEADER = ("file", "label", "doubt", "note")


def as_worklist(header: Sequence[str], rows: Iterable[Sequence[str]], folder: Path) -> str:
    """Each row begins with a file's name. Relative ones are made to count from `folder`."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(header)
    for name, *cells in rows:
        file = Path(name)
        is_relative_file = not file.is_absolute() and file.exists()
        listed = name_from(folder, file) if is_relative_file else file.as_posix()
        writer.writerow(map(spreadsheet_text, [listed, *cells]))
    return text.getvalue()


def save_worklist(header: Sequence[str], rows: Iterable[Sequence[str]], path: Path) -> None:
    """Write the file whole or not at all. The caller holds its lock."""
    with atomic(path, locked=True) as scratch:
        scratch.write_bytes(as_worklist(header, rows, path.parent).encode(errors="surrogateescape"))
