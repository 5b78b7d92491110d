"""`metadelta run`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import MetaDeltaError
from . import options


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

    from ..config import load_config
    from ..data.datasets import shipped
    from ..harness.pipeline import Run, Terms, run_and_score
    from ..harness.scoring.scorer import PAGE
    from .progress import progress
    from .tables import print_scores

    if submission and ray:
        raise MetaDeltaError("--ray runs MetaDelta's own workers, so it cannot run a --submission.")
    settings = load_config(
        preset,
        config,
        time_budget=time_budget,
        tasks=tasks,
        seed=seed,
        protocol=protocol,
        max_workers=workers,
        devices=devices.replace(",", " ").split() if devices else None,
    )
    terms = Terms.of(settings, submission, bool(preset or config), time_budget)
    request = Run(
        data or shipped("sample_data"),
        out,
        settings,
        terms,
        submission=submission,
        learner=learner,
        ray=ray,
        resume=resume,
    )
    with progress(Console()) as observe:
        results = run_and_score(request, observe)
    print_scores(results)
    print(f"Score: {100 * results.score()[0]:.2f}")
    print(f"Report: {out.resolve() / 'scoring' / PAGE}")
