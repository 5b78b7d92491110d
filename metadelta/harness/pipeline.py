"""Ingestion and then scoring, under one time budget."""

from dataclasses import replace
from pathlib import Path

from ..system.files import dated_name
from .ingestion.job import Ingestion, prepared
from .ingestion.watchdog import Observer, run_job
from .outputs import INGESTION, SCORING, move_into
from .scoring.results import Results
from .scoring.scorer import Scoring, score

_SCORING_SECONDS = 3.5
_SCORING_SECONDS_PER_TASK = 0.004


def run_and_score(request: Ingestion, observe: Observer = lambda _: None) -> Results:
    """Write the folders `ingestion` and `scoring` in `request.output`, both by its deadline."""
    out = request.output
    request = replace(request, output=out / "ingestion", capture_output=True)
    with (
        prepared(request, _SCORING_SECONDS, _SCORING_SECONDS_PER_TASK) as job,
        INGESTION.lock(request.output),
    ):
        run_job(job, observe, make_way=lambda: _keep_earlier_run(out, request.inputs))
        return score(Scoring(request.data, request.output, out / "scoring"))


def _keep_earlier_run(out: Path, inputs: list[Path]) -> None:
    """The output of both programs moves together, so that it is still a run."""
    with SCORING.lock(out / "scoring"):
        earlier = {
            output.program: output.earlier(out / output.program, inputs)
            for output in (INGESTION, SCORING)
        }
        home = dated_name(out / "earlier")
        for name, paths in earlier.items():
            move_into(home / name, paths)
