"""The logger that a submission is given."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...data.io.tables import spreadsheet_text
from ...data.run_context import RunContext
from ..metrics import task_metrics
from ..predictions import write_predictions
from .generators import Task


class Logger:
    """Writes the official logs. `context` and `report` are our additions."""

    def __init__(
        self, folder: Path, context: RunContext, report: Callable[[dict[str, Any]], None]
    ) -> None:
        self.logs_dir = str(folder)
        self.context = context
        self.facts: dict[str, Any] = {}  # The latest that were reported.
        self._pass_on = report
        self._iterations = self._validations = 0
        self._validating = False

    def report(self, facts: dict[str, Any]) -> None:
        """Pass facts on to the progress display and the report."""
        self.facts = facts
        self._pass_on(facts)

    def log(
        self, data: Any, predictions: np.ndarray, loss: float | None = None, meta_train: bool = True
    ) -> None:
        """Record predictions for a task's queries or for a batch (images, labels)."""
        task = data if isinstance(data, Task) else None
        truth = (task.query_set[1] if task else data[1]).cpu().numpy()
        predictions = np.asarray(predictions)
        if meta_train:
            self._iterations += 1
            folder, name = Path(self.logs_dir, "meta_train"), f"iteration_{self._iterations}.out"
            write_predictions(folder / "ground_truth" / name, truth)
            write_predictions(folder / "predictions" / name, predictions)
        else:
            self._validations += not self._validating
            folder = Path(self.logs_dir, "meta_validation", f"step_{self._validations}")
        self._validating = not meta_train

        metrics = task_metrics(truth, predictions, task.num_ways if task else None)
        row: dict[str, Any] = {name.replace("_", " ").title(): v for name, v in metrics.items()}
        _append(folder / "performance.csv", row if loss is None else row | {"Loss": loss})
        if task:
            row = {
                "Dataset": spreadsheet_text(task.dataset),
                "N": task.num_ways,
                "k": task.num_shots,
            }
            _append(folder / "tasks.csv", row)


def _append(path: Path, row: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([row.values()] if file.tell() else [row.keys(), row.values()])
