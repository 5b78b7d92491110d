"""`metadelta compare`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Style(str, Enum):
    table = "table"
    markdown = "markdown"
    csv = "csv"


def compare(
    runs: Annotated[list[Path], Argument(help="Output folders of 'metadelta run'.")],
    style: Annotated[Style, Option("--format", case_sensitive=False)] = Style.table,
) -> None:
    """Put runs side by side: paired differences from the first, and how the configs differ."""
    from ..harness.scoring.comparison import read_runs, score_table, with_conditions
    from .run_settings import run_settings, settings_table
    from .tables import print_table

    contenders = read_runs(runs, run_settings)
    scores = with_conditions(score_table(contenders), contenders)
    header, *differences = settings_table(contenders)
    if style is Style.csv:  # A CSV is one table, so the settings become further columns.
        for key, *values in differences:
            by_run = dict(zip(header[1:], values, strict=True))
            scores = [[*scores[0], key], *([*row, by_run.get(row[0], "")] for row in scores[1:])]
    print_table(scores, style.value)
    if differences and style is not Style.csv:
        print()
        print_table([header, *differences], style.value)
