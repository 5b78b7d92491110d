"""Runs side by side. Runs that differ only in their seed make one row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import MetaDeltaError
from ..metrics import mean_and_interval
from ..outputs import RESULTS
from .results import Results
from .tables import Table


@dataclass
class Contender:
    """The runs of one set of settings, each with another seed."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    runs: list[Results] = field(default_factory=list)

    def scores_by_task(self) -> dict[tuple[str, str], float]:
        return {
            (task.dataset, task.fingerprint): task.metrics[run.metric]
            for run in self.runs
            for task in run.tasks
        }


def read_runs(
    folders: Sequence[Path], settings_of: Callable[[Path], dict[str, Any]]
) -> list[Contender]:
    """`settings_of` gives a run's settings other than its seed, or none if they are unknown."""
    contenders: list[Contender] = []
    for folder in folders:
        scoring = folder / "scoring" if (folder / "scoring").is_dir() else folder
        if not (scoring / RESULTS).is_file():
            raise MetaDeltaError(
                f"{folder} holds no scored run. Give the --out of 'metadelta run'."
            )
        run, settings = Results.load(scoring), settings_of(folder)
        twin = next((other for other in contenders if _differs_in_seed(other, settings, run)), None)
        if twin:
            twin.runs.append(run)
        else:
            contenders.append(Contender(str(folder), settings, [run]))
    return contenders


def score_table(contenders: Sequence[Contender]) -> Table:
    """Differences are from the first contender, on the tasks that both had."""
    table = [
        [
            "Run",
            "Seeds",
            "Score",
            "95% ±",
            "SD over seeds",
            "Difference",
            "95% ±",
            "Paired tasks",
            "Seconds",
            "Peak GB",
        ]
    ]
    first, metric = contenders[0].scores_by_task(), contenders[0].runs[0].metric
    for contender in contenders:
        runs, own = contender.runs, contender.scores_by_task()
        comparable = contender is not contenders[0] and runs[0].metric == metric
        gains = [own[task] - first[task] for task in own if task in first and comparable]
        mean, interval = mean_and_interval(
            [t.metrics[run.metric] for run in runs for t in run.tasks]
        )
        means = [run.score()[0] for run in runs]
        gain, gain_interval = mean_and_interval(gains or [0])
        table.append(
            [
                contender.name,
                " ".join(str(run.seed) for run in runs),
                f"{100 * mean:.2f}",
                f"{100 * interval:.2f}",
                f"{100 * np.std(means, ddof=1):.2f}" if len(runs) > 1 else "",
                *(
                    [f"{100 * gain:.2f}", f"{100 * gain_interval:.2f}", str(len(gains))]
                    if gains
                    else [""] * 3
                ),
                f"{np.mean([run.seconds for run in runs]):.0f}",
                f"{max(run.peak_memory for run in runs) / 1e9:.1f}",
            ]
        )
    return table


def with_conditions(table: Table, contenders: Sequence[Contender]) -> Table:
    """Add to `score_table` the protocol and the setting, where the contenders differ in them."""
    for name in ("Protocol", "Setting"):
        values = [contender.runs[0].conditions().get(name, "") for contender in contenders]
        if len(set(values)) > 1:
            table = [[*row, cell] for row, cell in zip(table, [name, *values], strict=True)]
    return table


def _differs_in_seed(contender: Contender, settings: dict[str, Any], run: Results) -> bool:
    other = contender.runs[0]
    return (
        bool(settings)
        and settings == contender.settings
        and run.image_size == other.image_size
        and list(run.by("dataset")) == list(other.by("dataset"))
        and run.seed not in {earlier.seed for earlier in contender.runs}
    )
