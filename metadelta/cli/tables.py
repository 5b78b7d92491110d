"""Printing tables: for a terminal, as Markdown or as CSV."""

import csv
import re
import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..data.io.tables import spreadsheet_text
from ..harness.scoring.results import Results

_NUMBER = re.compile(r"-?[\d.]*( ± [\d.]+)?")


def print_table(rows: list[list[str]], style: str = "table") -> None:
    """The first row is the header."""
    if style == "csv":
        cells = [[c if _NUMBER.fullmatch(c) else spreadsheet_text(c) for c in row] for row in rows]
        csv.writer(sys.stdout, lineterminator="\n").writerows(cells)
    elif style == "markdown":
        header, *body = [[re.sub(r"([\\|`*<\[])", r"\\\1", cell) for cell in row] for row in rows]
        for row in [header, ["---"] * len(header), *body]:
            print(f"| {' | '.join(row)} |")
    else:
        table = Table(box=box.SIMPLE_HEAD)
        for title, *column in zip(*rows, strict=True):
            numeric = all(map(_NUMBER.fullmatch, column))
            table.add_column(Text(title), justify="right" if numeric else "left", overflow="fold")
        for row in rows[1:]:
            table.add_row(*map(Text, row))
        Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_scores(results: Results) -> None:
    """Print the score on each data set, and on all."""
    rows = [["Data set", "Tasks", results.metric.replace("_", " ").capitalize()]]
    for name, tasks in [*results.by("dataset").items(), ("All", list(results.tasks))]:
        mean, interval = results.score(tasks)
        rows.append([name, str(len(tasks)), f"{100 * mean:.2f} ± {100 * interval:.2f}"])
    print_table(rows)
