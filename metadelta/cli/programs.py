"""`ingestion.py` and `scoring.py`, with the official programs' flags."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from ..data.datasets import shipped
from ..data.protocols import PROTOCOLS
from ..harness.ingestion.watchdog import ingest
from ..harness.outputs import PAGE
from ..harness.scoring.scorer import Scoring, score
from .exits import clean_exit
from .launch import ingestion_request
from .progress import progress
from .tables import print_scores


@clean_exit()
def ingestion() -> None:
    """Meta-train and meta-test a submission."""
    parser = _parser("Meta-train and meta-test a submission.", debug_mode=0)
    add = parser.add_argument
    add("--output_dir_ingestion", type=Path, default=Path("ingestion_output"))
    add(
        "--submission_dir",
        type=Path,
        help="a folder or zip (default: MetaDelta)",
    )
    add("--image_size", type=int, help="default: the protocol's")
    add("--ways", type=int, help="classes in a test task (default: the protocol's)")
    add("--shots", type=int, help="labelled images a class (default: the protocol's)")
    add("--queries", type=int, help="test images a class (default: the protocol's)")
    _add_switch(parser, "inductive", False, "have MetaDelta answer each query on its own")
    add("--max_time", type=float, default=1000, help="seconds for one test task")
    add("--time_budget", type=float, help="seconds for this whole program")
    add("--preset", help="a preset of MetaDelta")
    add("--config", type=Path, help="a config file for MetaDelta")
    add("--learner", type=Path, help="test this saved learner without training")
    add("--ray", metavar="ADDRESS", help="run MetaDelta's workers on this Ray cluster")
    _add_switch(parser, "resume", False, "carry on an interrupted run")
    flags = parser.parse_args()
    if not _debug(flags):
        return

    request = ingestion_request(
        flags.input_data_dir,
        flags.output_dir_ingestion,
        preset=flags.preset,
        file=flags.config,
        submission=flags.submission_dir,
        learner=flags.learner,
        ray=flags.ray,
        resume=flags.resume,
        inductive=flags.inductive,
        changes={"ways": flags.ways, "shots": flags.shots, "queries": flags.queries},
        time_budget=flags.time_budget,
        seed=flags.seed,
        protocol=flags.protocol,
        tasks=flags.test_tasks_per_dataset,
    )
    request = replace(
        request,
        image_size=flags.image_size,
        max_task_seconds=flags.max_time,
        overwrite=flags.overwrite_previous_results,
    )
    # Progress is shown as plain lines even on a terminal, since the submission prints there too.
    shown = (
        progress(Console(force_terminal=False)) if flags.verbose else nullcontext(lambda _: None)
    )
    with shown as observe:
        status = ingest(request, observe)
    if flags.verbose:
        print(f"Answered {status.answered} tasks in {flags.output_dir_ingestion}")
    elif flags.resume:  # That work was resumed is said even with --noverbose.
        for note in status.report.get("notes", []):
            print(note)


@clean_exit()
def scoring() -> None:
    """Score the output of ingestion."""
    parser = _parser("Score the output of ingestion.", debug_mode=1)
    parser.add_argument("--results_dir", type=Path, default=Path("ingestion_output"))
    parser.add_argument("--output_dir_scoring", type=Path, default=Path("scoring_output"))
    _add_switch(parser, "private_information", False, "hide the data sets' names")
    flags = parser.parse_args()
    _debug(flags, may_stop=False)
    results = score(
        Scoring(
            flags.input_data_dir,
            flags.results_dir,
            flags.output_dir_scoring,
            flags.protocol,
            flags.test_tasks_per_dataset,
            flags.seed,
            all_metrics=flags.debug_mode >= 1,
            hide_names=flags.private_information,
            overwrite=flags.overwrite_previous_results,
        )
    )
    if flags.verbose:
        print_scores(results)
    print(f"Report: {flags.output_dir_scoring / PAGE}")


def _parser(description: str, debug_mode: int) -> ArgumentParser:
    parser = ArgumentParser(description=description, allow_abbrev=False)
    add = parser.add_argument
    add(
        "--input_data_dir",
        type=Path,
        default=shipped("sample_data"),
        help="default: the sample data",
    )
    add("--protocol", help=f"one of {', '.join(PROTOCOLS)} (default: cross-domain)")
    add("--test_tasks_per_dataset", type=int, help="default: the protocol's")
    add("--seed", type=int, help="default: 93")
    add("--debug_mode", type=int, default=debug_mode, choices=range(4), help="as officially")
    _add_switch(parser, "verbose", True, "show progress")
    _add_switch(parser, "overwrite_previous_results", False, "delete, not move, earlier output")
    return parser


def _add_switch(parser: ArgumentParser, name: str, default: bool, meaning: str) -> None:
    """Add a flag in the official programs' forms: --name, --name=False and --noname."""
    parser.add_argument(
        f"--{name}", type=_boolean, nargs="?", const=True, default=default, help=meaning
    )
    parser.add_argument(f"--no{name}", dest=name, action="store_false", default=default)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ArgumentTypeError(f"write True or False, not {text!r}")
    return text.lower() in ("true", "t", "1")


def _debug(flags: Namespace, may_stop: bool = True) -> bool:
    """Mode 2 shows the settings. Ingestion's mode 3 shows the hardware, and goes no further."""
    if flags.debug_mode >= 2:
        print(f"Python {sys.version}", *(f"{k}: {v}" for k, v in vars(flags).items()), sep="\n")
    if flags.debug_mode == 3 and may_stop:
        from ..system.provenance import provenance

        print(provenance())
        return False
    return True
