"""The `metadelta` command."""

from typing import Annotated

import typer

from .. import __version__
from .benchmark import benchmark
from .bundle import bundle, competition
from .compare import compare
from .data import data
from .export import export
from .improving import COMMANDS
from .init import init
from .photos import add, evaluate, fit
from .predict import predict
from .pretrain import pretrain
from .run import run
from .serve import serve

app = typer.Typer(
    help="The best few-shot image classifier that fits a time budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (fit, predict, evaluate, add, export, serve, pretrain):
    app.command(rich_help_panel="Your own images")(command)
for model_command, parser in COMMANDS:
    app.command(rich_help_panel="Improving a model", cls=parser)(model_command)
app.command(rich_help_panel="Research")(benchmark)
for challenge_command in (run, compare, init, bundle, competition):
    app.command(rich_help_panel="Challenges")(challenge_command)
app.add_typer(data, name="data", rich_help_panel="Challenges")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"metadelta {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass
