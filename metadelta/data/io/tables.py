"""CSV and JSON tables as people save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ...errors import MetaDeltaError
from ...system.files import read_text

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_FORMULA = re.compile(r"'*(?!-?[\d.]+\Z)[=+@\t\r-]")

Rows = Iterator[tuple[str, list[Any]]]  # Each row follows its place, such as "line 3".


class NoSuchColumns(MetaDeltaError):
    """The table has no header with the columns that are needed."""


def read_columns(
    path: Path, names: Sequence[str], may_be_empty: Sequence[str] = ()
) -> list[tuple[str, ...]]:
    """Return the named columns as text, a tuple a row.

    The header is the first line that holds all the names, which also settles the separator.
    """
    wanted = set(map(_plain, names))
    header, rows = _open(path, wanted.issubset, " and ".join(map(repr, names)))
    spellings = list(map(_plain, header))
    for name in names:
        if spellings.count(_plain(name)) > 1:
            raise MetaDeltaError(f"{path} has more than one column {name!r}. Keep one.")
    columns = {name: spellings.index(_plain(name)) for name in names}
    picked = []
    for place, row in rows:
        cells = list(map(_as_text, row)) + [""] * len(header)
        if all(cell == "" for cell in cells) or row == header:
            continue
        if any(cells[len(header) :]):
            raise MetaDeltaError(
                f"{path}, {place}: more cells than the header has. "
                "Put quotes around a value that holds the separator."
            )
        for name, column in columns.items():
            if not isinstance(cells[column], str):
                raise MetaDeltaError(f"{path}, {place}: {name} must be one value, not several.")
            if not cells[column] and name not in may_be_empty:
                raise MetaDeltaError(f"{path}, {place}: {name} is empty. Fill it in or delete it.")
            if "\n" in cells[column] and any(s in cells[column] for s in _SEPARATORS):
                raise _unclosed_quote(path, place)
        picked.append(tuple(from_spreadsheet(cells[columns[name]]) for name in names))
    return picked


def find_columns(path: Path, choices: Sequence[Sequence[str]]) -> list[list[str]]:
    """For each list of possible names, return those that the header has: at least one."""

    def found(header: set[str]) -> list[list[str]]:
        return [[name for name in names if _plain(name) in header] for names in choices]

    wanted = " and ".join(repr(names[0]) for names in choices)
    header, _ = _open(path, lambda cells: all(found(cells)), wanted)
    return found(set(map(_plain, header)))


def has_columns(path: Path, names: Sequence[str]) -> bool:
    try:
        find_columns(path, [[name] for name in names])
    except NoSuchColumns:
        return False
    return True


def _plain(name: str) -> str:
    """A column's name without case or spacing, so that "File Name" is "file_name"."""
    return re.sub(r"[\s_]", "", name.casefold())


def _open(path: Path, is_header: Callable[[set[str]], bool], wanted: str) -> tuple[list[str], Rows]:
    text = read_text(path)
    if path.suffix.lower() in _JSON_SUFFIXES:
        tables = [_json_rows(path, text)]
    else:
        tables = [_csv_rows(path, text, separator) for separator in _SEPARATORS]
    faults = []
    for rows in tables:
        try:
            for _, row in islice(rows, _LINES_ABOVE_HEADER):
                if is_header({_plain(cell) for cell in row if isinstance(cell, str)}):
                    return row, rows
        except MetaDeltaError as fault:  # With the wrong separator, good quotes can look bad.
            faults.append(fault)
    if len(faults) == len(tables):
        raise faults[0]
    raise NoSuchColumns(
        f"{path} has no header with the columns {wanted}. "
        f"Its first line is {text.strip().partition(chr(10))[0][:200]!r}."
    )


def _csv_rows(path: Path, text: str, separator: str) -> Rows:
    lines, start = list(io.StringIO(text)), 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            # A row of several lines must follow the standard, since a stray quote also makes one.
            if any("\n" in cell for cell in row):
                next(csv.reader(lines[start : reader.line_num], reader.dialect, strict=True))
            yield f"line {start + 1}", row
            start = reader.line_num
    except csv.Error as error:
        raise _unclosed_quote(path, f"line {start + 1}") from error


def _unclosed_quote(path: Path, place: str) -> MetaDeltaError:
    return MetaDeltaError(f"{path}, {place}: a quote is not closed. Close it or remove it.")


def _json_rows(path: Path, text: str) -> Rows:
    """Read a list of objects, or an object a line. Their keys are the first row."""
    is_list = text.lstrip().startswith("[")
    records: dict[str, Any] = {}
    for number, part in enumerate([text] if is_list else text.split("\n"), 1):
        try:
            content = json.loads(part) if part.strip() else {}
        except (ValueError, RecursionError) as error:
            line = number - 1 + getattr(error, "lineno", 1)
            raise MetaDeltaError(
                f"{path}, line {line}: this is not valid JSON ({getattr(error, 'msg', error)}). "
                "Give a list of objects, or one object a line."
            ) from error
        if is_list:
            records = {f"item {n}": record for n, record in enumerate(content, 1)}
        else:
            records[f"line {number}"] = content
    for place, record in records.items():
        if not isinstance(record, dict):
            raise MetaDeltaError(f"{path}, {place}: this must be an object, in curly brackets.")
        record.update(_label_studio_cells(record))
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    yield "the keys", keys
    yield from ((place, [record.get(key) for key in keys]) for place, record in records.items())


def _label_studio_cells(task: dict[str, Any]) -> dict[str, Any]:
    """Label Studio's full export nests the cells that its other exports have side by side."""
    try:
        results = [result for annotation in task["annotations"] for result in annotation["result"]]
        choices = {choice for result in results for choice in result["value"].get("choices", ())}
        return {**task["data"], "choice": sorted(choices)}
    except (KeyError, TypeError, AttributeError):
        return {}


def _as_text(cell: Any) -> Any:
    """JSON's lists of several values, and its objects, stay as they are."""
    if isinstance(cell, list) and len(cell) <= 1:
        cell = cell[0] if cell else None
    if cell is None or cell != cell:  # pandas writes a missing value as NaN.
        return ""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return cell if isinstance(cell, list | dict) else str(cell).strip("\0").strip()


def spreadsheet_text(text: str) -> str:
    """Mark text that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet(cell: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
