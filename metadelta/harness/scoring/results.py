"""The scores of a run's tasks, as `results.json` holds them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ...config.schema import parse, plain
from ...data.protocols import PROTOCOLS, base_of
from ...system.files import read_json, require_version, write_json
from ..metrics import mean_and_interval
from ..outputs import RESULTS


@dataclass(frozen=True)
class TaskResult:
    """One task's metrics."""

    dataset: str
    ways: int
    shots: int
    fingerprint: str  # This is equal where two runs had the same task.
    metrics: dict[str, float]


@dataclass(frozen=True)
class Results:
    """The scores of all of a run's tasks, with its time and its peak memory in bytes."""

    protocol: str
    seed: int
    seconds: float
    peak_memory: int
    tasks: tuple[TaskResult, ...]
    # These are None where ingestion did not record them.
    image_size: int | None = None
    decoder: str | None = None
    setting: str | None = None  # "inductive" or "transductive".
    format_version: int = 2

    @property
    def metric(self) -> str:
        return PROTOCOLS[self.protocol].metric

    def conditions(self) -> dict[str, str]:
        """What a reader must know to compare the score with another."""
        size = f", {self.image_size} px" if self.image_size else ""
        shape = PROTOCOLS[self.protocol].shape.in_words()
        stated = {
            "Protocol": f"{base_of(self.protocol)}, {shape}{size}",
            "Decoder": self.decoder,
            "Setting": self.setting,
        }
        return {name: value for name, value in stated.items() if value}

    def score(self, tasks: list[TaskResult] | None = None, metric: str = "") -> tuple[float, float]:
        """The mean and its interval: by default of the protocol's metric, over all tasks."""
        return mean_and_interval(
            [task.metrics[metric or self.metric] for task in tasks or self.tasks]
        )

    def by(self, aspect: Literal["dataset", "ways", "shots"]) -> dict[Any, list[TaskResult]]:
        """The tasks in groups, in the natural order of the groups' keys."""
        groups = defaultdict(list)
        for task in self.tasks:
            groups[getattr(task, aspect)].append(task)
        return {key: groups[key] for key in sorted(groups, key=_natural_order)}

    def save(self, folder: Path) -> None:
        write_json(folder / RESULTS, plain(self))

    @classmethod
    def load(cls, folder: Path) -> "Results":
        raw = read_json(folder / RESULTS)
        require_version(raw, cls.format_version, folder / RESULTS)
        return parse(cls, raw, str(folder / RESULTS))


def _natural_order(key: object) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(key)))]
