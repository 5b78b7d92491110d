"""Tables as CSV, Markdown or LaTeX. In each, a name stays text."""

import csv
import io
import re
from collections.abc import Callable

from ...data.io.tables import spreadsheet_text

Table = list[list[str]]  # The first row is the header.

_NUMBER = re.compile(r"-?[\d.]*( ± [\d.]+)?")

# An underscore inside a word means nothing to Markdown.
_MARKDOWN_SIGNS = re.compile(r"[\\|`*<\[&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # After a row's end, these would be its options.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def as_csv(table: Table) -> str:
    text = io.StringIO()
    cells = [[c if _NUMBER.fullmatch(c) else spreadsheet_text(c) for c in row] for row in table]
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()


def as_markdown(table: Table) -> str:
    header, *body = _escaped(table, lambda cell: _MARKDOWN_SIGNS.sub(r"\\\g<0>", cell))
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def as_latex(table: Table) -> str:
    """A `tabular` that needs no package."""
    rows = _escaped(table, lambda cell: cell.translate(_LATEX_SIGNS))
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    sides = "".join("r" if numeric else "l" for numeric in numeric_columns(table))
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def numeric_columns(table: Table) -> list[bool]:
    return [all(map(_NUMBER.fullmatch, column)) for _, *column in zip(*table, strict=True)]


def _escaped(table: Table, escape: Callable[[str], str]) -> Table:
    return [[escape(" ".join(cell.splitlines())) for cell in row] for row in table]
