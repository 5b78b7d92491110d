"""The `metadelta` command."""

import typer

from .bundle import bundle, competition
from .compare import compare
from .data import data
from .run import run

app = typer.Typer(
    help="The best few-shot image classifier that fits a time budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run)
app.command()(compare)
app.command()(bundle)
app.command()(competition)
app.add_typer(data, name="data")
