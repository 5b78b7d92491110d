"""`metadelta run`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import MetaDeltaError
from . import options


def _protocol_option(meaning: str) -> Any:
    return Option(help=meaning, show_default="the protocol's")


def run(
    out: Annotated[Path, Option(help="Gets the folders 'ingestion' and 'scoring'.")],
    data: Annotated[
        Path | None,
        Argument(
            help="Data in the challenge layout, or a folder of class folders.",
            show_default="the sample data",
        ),
    ] = None,
    time_budget: options.TimeBudget = None,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    tasks: options.Tasks = None,
    seed: options.Seed = None,
    protocol: options.Protocol = None,
    ways: Annotated[int | None, _protocol_option("Classes in a task.")] = None,
    shots: Annotated[int | None, _protocol_option("Labelled images a class.")] = None,
    queries: Annotated[int | None, _protocol_option("Test images a class.")] = None,
    image_size: Annotated[int | None, _protocol_option("The side of a task's images.")] = None,
    inductive: Annotated[
        bool, Option("--inductive", help="Answer each query on its own, not a task's together.")
    ] = False,
    learner: Annotated[
        Path | None, Option(help="Test a saved learner, or an earlier run's, without training.")
    ] = None,
    submission: Annotated[
        Path | None, Option(help="A folder or zip to run in place of MetaDelta.")
    ] = None,
    workers: Annotated[int | None, Option(help="Use only the config's first few workers.")] = None,
    devices: Annotated[
        str | None, Option(help="Such as 'cpu' or '0,1'.", show_default="every GPU, else the CPU")
    ] = None,
    ray: Annotated[
        str | None, Option(help="Run the workers on this Ray cluster.", metavar="ADDRESS")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Carry on an interrupted run, with a new time budget.")
    ] = False,
) -> None:
    """Meta-train, meta-test and score, within a time budget."""
    from rich.console import Console

    from ..data.datasets import shipped
    from ..harness.outputs import PAGE
    from ..harness.pipeline import run_and_score
    from .launch import ingestion_request
    from .progress import progress
    from .tables import print_scores

    names = None if devices is None else devices.replace(",", " ").split()
    if names == []:
        raise MetaDeltaError("--devices names no device. Give 'cpu' or '0,1', or leave it out.")
    request = ingestion_request(
        data or shipped("sample_data"),
        out,
        preset=preset,
        file=config,
        submission=submission,
        learner=learner,
        ray=ray,
        resume=resume,
        inductive=inductive,
        changes={"ways": ways, "shots": shots, "queries": queries, "image_size": image_size},
        time_budget=time_budget,
        tasks=tasks,
        seed=seed,
        protocol=protocol,
        max_workers=workers,
        devices=names,
    )
    with progress(Console()) as observe:
        results = run_and_score(request, observe)
    print_scores(results)
    print(f"Score: {100 * results.score()[0]:.2f}")
    print(f"Report: {out.resolve() / 'scoring' / PAGE}")
