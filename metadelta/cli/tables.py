"""Printing tables: for a terminal, as Markdown or as CSV."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..data.protocols import PROTOCOLS
from ..harness.scoring.results import Results
from ..harness.scoring.tables import as_csv, as_markdown, numeric_columns


def print_table(rows: list[list[str]], style: str = "table") -> None:
    """The first row is the header."""
    if style in ("csv", "markdown"):
        print(as_csv(rows) if style == "csv" else as_markdown(rows), end="")
        return
    table = Table(box=box.SIMPLE_HEAD)
    for title, numeric in zip(rows[0], numeric_columns(rows), strict=True):
        table.add_column(Text(title), justify="right" if numeric else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_scores(results: Results) -> None:
    """Print the score on each data set and on all, and how it was measured."""
    metrics = [results.metric]
    # With a fixed number of ways, papers give the plain accuracy.
    if isinstance(PROTOCOLS[results.protocol].shape.ways, int) and results.metric != "accuracy":
        metrics.append("accuracy")
    rows = [["Data set", "Tasks", *(metric.replace("_", " ").capitalize() for metric in metrics)]]
    for name, tasks in [*results.by("dataset").items(), ("All", list(results.tasks))]:
        scores = (results.score(tasks, metric) for metric in metrics)
        cells = (f"{100 * mean:.2f} ± {100 * interval:.2f}" for mean, interval in scores)
        rows.append([name, str(len(tasks)), *cells])
    print_table(rows)
    for name, value in results.conditions().items():
        print(f"{name}: {value}")
