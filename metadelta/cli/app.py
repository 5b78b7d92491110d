"""The `metadelta` command."""

import typer

from .compare import compare
from .run import run

app = typer.Typer(
    help="The best few-shot image classifier that fits a time budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run)
app.command()(compare)
