"""CSV files as people save them."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ...errors import MetaDeltaError
from ...system.files import read_text

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_FORMULA = re.compile(r"'*(?!-?[\d.]+\Z)[=+@\t\r-]")


class NoSuchColumns(MetaDeltaError):
    pass


def read_columns(
    path: Path, names: Sequence[str], may_be_empty: Sequence[str] = ()
) -> list[tuple[str, ...]]:
    """Return the named columns as text, a tuple a row.

    The header is the first line that holds all the names, which also settles the separator.
    """
    text = read_text(path)
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for header in islice(reader, _LINES_ABOVE_HEADER):
                if columns := _find_columns(header, names):
                    lines = [(reader.line_num, row) for row in reader]
                    optional = [columns[names.index(name)] for name in may_be_empty]
                    return _pick(path, header, columns, optional, lines)
        except csv.Error as error:
            raise MetaDeltaError(f"{path}, line {reader.line_num}: {error}.") from error
    raise NoSuchColumns(
        f"{path} has no header with the columns {' and '.join(map(repr, names))}. "
        f"Its first line is {text.strip().partition(chr(10))[0][:200]!r}."
    )


def has_columns(path: Path, names: Sequence[str]) -> bool:
    try:
        read_columns(path, names, may_be_empty=names)
    except NoSuchColumns:
        return False
    return True


def _plain(name: str) -> str:
    return "_".join(name.casefold().replace("_", " ").split())


def _find_columns(header: list[str], names: Sequence[str]) -> list[int]:
    for spelling in (str.strip, _plain):
        cells = [spelling(cell) for cell in header]
        if all(spelling(name) in cells for name in names):
            return [cells.index(spelling(name)) for name in names]
    return []


def _pick(
    path: Path,
    header: list[str],
    columns: list[int],
    optional: list[int],
    lines: list[tuple[int, list[str]]],
) -> list[tuple[str, ...]]:
    rows = []
    for number, row in lines:
        cells = [cell.strip("\0").strip() for cell in row] + [""] * len(header)
        if not any(cells) or row == header:
            continue
        if any(cells[len(header) :]):
            raise MetaDeltaError(
                f"{path}, line {number}: more cells than the header has. "
                "Put quotes around a value that holds the separator."
            )
        for column in columns:
            if not cells[column] and column not in optional:
                raise MetaDeltaError(
                    f"{path}, line {number}: {header[column].strip()} is empty. "
                    "Fill it in or delete the line."
                )
        rows.append(tuple(from_spreadsheet(cells[column]) for column in columns))
    return rows


def spreadsheet_text(text: str) -> str:
    """Mark text that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet(cell: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
