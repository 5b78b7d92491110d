"""Ingestion and then scoring, under one time budget."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config import Config
from ..config.schema import plain
from ..data.datasets import read_split
from ..data.protocols import PROTOCOLS
from ..system.files import dated_name, saved_learner
from ..system.processes import process_start_time
from .ingestion.job import Ingestion
from .ingestion.submissions import METADELTA
from .ingestion.watchdog import Status, ingest
from .outputs import require_apart
from .scoring.results import Results
from .scoring.scorer import Scoring, score

_SCORING_SECONDS = 3.5
_SCORING_SECONDS_A_TASK = 0.004


@dataclass(frozen=True)
class Terms:
    """What a submission is given, and held to."""

    config: Config | None
    deadline: float | None  # By `time.time()`.

    @classmethod
    def of(
        cls, config: Config, submission: Path | None, config_named: bool, budget: float | None
    ) -> "Terms":
        """Somebody else's submission gets no config, and no budget, that was not asked for."""
        if config_named or submission in (None, METADELTA):
            return cls(config, process_start_time() + config.time_budget)
        return cls(None, budget and process_start_time() + budget)


@dataclass(frozen=True)
class Run:
    data: Path
    out: Path
    config: Config
    terms: Terms
    submission: Path | None = None
    learner: Path | None = None
    ray: str | None = None
    resume: bool = False


def run_and_score(run: Run, observe: Callable[[Status], None] = lambda _: None) -> Results:
    config, ingestion, scoring = run.config, run.out / "ingestion", run.out / "scoring"
    learner, deadline = run.learner and saved_learner(run.learner), run.terms.deadline
    tasks = (config.tasks or PROTOCOLS[config.protocol].tasks) * len(
        read_split(run.data, "meta-test")
    )
    request = Ingestion(
        run.data,
        ingestion,
        run.submission or METADELTA,
        config.protocol,
        config.tasks,
        seed=config.seed,
        deadline=deadline and deadline - _SCORING_SECONDS - _SCORING_SECONDS_A_TASK * tasks,
        resume=run.resume,
        capture_output=True,
        options=submission_options(run.terms.config, learner, run.ray),
    )
    ingest(request, observe, make_way=lambda: _keep_earlier_run(run.out, request.inputs))
    return score(Scoring(run.data, ingestion, scoring))


def submission_options(
    config: Config | None, learner: Path | None, ray: str | None
) -> dict[str, Any]:
    """The user's choices, as the run context offers them."""
    options = {"config": config and plain(config), "learner": learner and str(learner), "ray": ray}
    return {key: value for key, value in options.items() if value}


def _keep_earlier_run(out: Path, inputs: list[Path]) -> None:
    """Its two folders move together, so that they are still a run."""
    earlier = [folder for folder in (out / "ingestion", out / "scoring") if folder.exists()]
    for folder in earlier:
        require_apart(folder, inputs)
    if earlier:
        home = dated_name(out / "earlier")
        home.mkdir()
        for folder in earlier:
            folder.rename(home / folder.name)
