"""The `task_<n>.predict` files."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..data.tasks import TaskRows
from ..errors import MetaDeltaError
from ..system.files import atomic


def prediction_path(folder: Path, number: int) -> Path:
    """Tasks are numbered from 1."""
    return folder / f"task_{number}.predict"


def write_predictions(path: Path, predictions: np.ndarray) -> None:
    """Write (queries,) labels or (queries, ways) probabilities, in the official format."""
    with atomic(path) as scratch:
        np.savetxt(scratch, predictions, fmt="%f" if predictions.ndim == 2 else "%d")


def read_predictions(path: Path, task: TaskRows) -> np.ndarray:
    """Return a task's (queries,) labels or (queries, ways) probabilities, checked."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # An empty file is refused below.
            answer = np.loadtxt(path)
    except (OSError, ValueError) as error:
        raise MetaDeltaError(f"Cannot read the predictions in {path}: {error}") from error
    return checked(answer, task, str(path))


def checked(answer: Any, task: TaskRows, source: str) -> np.ndarray:
    """Return a task's answer as an array, or say what is wrong with it."""
    queries = len(task.query)
    try:
        array = np.asarray(answer, dtype=float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise MetaDeltaError(
            f"{source}: the answer is not an array of numbers ({error})."
        ) from error
    if array.shape not in ((queries,), (queries, task.ways)):
        raise MetaDeltaError(
            f"{source}: the answer has the shape {array.shape}. It must be "
            f"({queries}, {task.ways}) for probabilities or ({queries},) for labels."
        )
    if np.isnan(array).any():
        raise MetaDeltaError(f"{source}: the answer holds NaN.")
    if array.ndim == 1 and not np.isin(array, np.arange(task.ways)).all():
        raise MetaDeltaError(f"{source}: labels must be whole numbers from 0 to {task.ways - 1}.")
    return array if array.ndim == 2 else array.astype(int)
