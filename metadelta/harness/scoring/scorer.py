"""Scoring: draws the test tasks again, as labels only, and marks ingestion's predictions."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...data.protocols import PROTOCOLS, base_of
from ...data.tasks import TaskRows
from ...errors import MetaDeltaError
from ...system.files import read_json, write_text
from ...system.yaml_files import read_yaml
from ..identity import labels_digest
from ..ingestion.job import draw_protocol_tasks
from ..ingestion.resuming import REPORT
from ..metrics import task_metrics
from ..outputs import METADATA, PAGE, SCORES, SCORING
from ..predictions import prediction_path, read_predictions
from .report import render_report
from .results import Results, TaskResult

# The official ingestion program writes only some of these keys.
_METADATA_TYPES = {
    "Protocol": (str,),
    "Image size": (int,),
    "Setting": (str,),
    "Decoder": (str,),
    "Seed": (int,),
    "Tasks per dataset": (int,),
    "Total execution time": (int, float),
    "Meta-train time": (int, float),
    "Meta-test time": (int, float),
    "Peak memory in bytes": (int,),
}


@dataclass(frozen=True)
class Scoring:
    """Settings that are None are taken from ingestion's metadata."""

    data: Path
    results: Path
    output: Path
    protocol: str | None = None
    tasks: int | None = None
    seed: int | None = None
    all_metrics: bool = True
    hide_names: bool = False
    overwrite: bool = False


def score(request: Scoring) -> Results:
    """Score ingestion's predictions, and write `scores.txt`, `results.json` and the report."""
    path = request.results / METADATA
    if not path.is_file():
        raise MetaDeltaError(f"{path} is missing: ingestion did not finish, or wrote elsewhere.")
    metadata = read_yaml(path)
    for key, types in _METADATA_TYPES.items():
        if key in metadata and type(metadata[key]) not in types:
            raise MetaDeltaError(f"{path} cannot have '{key}: {metadata[key]}'. Ingest again.")
    # A challenge's name agrees with any variant of it.
    is_base = "Protocol" in metadata and request.protocol == base_of(metadata["Protocol"])
    named = None if is_base else request.protocol
    protocol = _agreed(path, metadata, "Protocol", named, "cross-domain")
    seed = _agreed(path, metadata, "Seed", request.seed, 93)
    count = _agreed(path, metadata, "Tasks per dataset", request.tasks, None)
    datasets, tasks = draw_protocol_tasks(request.data, protocol, count, seed)
    _agreed(path, metadata, "Number of test datasets", len(datasets), None)
    if metadata.get("Test labels digest") not in (None, labels_digest(datasets)):
        raise MetaDeltaError(
            f"The answers in {request.results} are for other test images or labels than those in "
            f"{request.data}. Score with the data that ingestion had, or ingest again."
        )

    marked = []
    for number, task in enumerate(tasks, start=1):
        name = f"Dataset {task.dataset + 1}" if request.hide_names else datasets[task.dataset].name
        marked.append(
            mark(name, task, read_predictions(prediction_path(request.results, number), task))
        )
    seconds, memory = (
        metadata.get("Total execution time", 0),
        metadata.get("Peak memory in bytes", 0),
    )
    results = Results(
        protocol,
        seed,
        float(seconds),
        int(memory),
        tuple(marked),
        image_size=metadata.get("Image size"),
        decoder=metadata.get("Decoder"),
        setting=metadata.get("Setting"),
    )

    report = request.results / REPORT
    page = render_report(results, read_json(report) if report.is_file() else {}, metadata)
    with SCORING.lock(request.output):
        SCORING.clear(request.output, request.overwrite, [request.data, request.results])
        write_text(request.output / SCORES, _official_scores(results, request.all_metrics))
        results.save(request.output)
        write_text(request.output / PAGE, page)
    return results


def mark(dataset: str, task: TaskRows, predictions: np.ndarray) -> TaskResult:
    """Score one task. `predictions` has the shape (queries,) or (queries, ways)."""
    fingerprint = hashlib.sha256(task.rows.astype("<i8").tobytes()).hexdigest()[:12]
    metrics = task_metrics(task.query_labels, predictions, task.ways)
    return TaskResult(dataset, task.ways, task.shots, fingerprint, metrics)


def _agreed(path: Path, metadata: dict[str, Any], key: str, given: Any, default: Any) -> Any:
    """Other settings than ingestion's would mark the answers against other tasks."""
    if given is not None and metadata.get(key, given) != given:
        raise MetaDeltaError(
            f"{path} has '{key}: {metadata[key]}', but scoring has {given}. "
            "Give both programs the same data and flags."
        )
    return metadata.get(key, default) if given is None else given


def _official_scores(results: Results, all_metrics: bool) -> str:
    if PROTOCOLS[results.protocol].year == 2021:
        mean, interval = results.score()
        key = PROTOCOLS[results.protocol].score_key
        return f"{key}: {mean:.6f}\nconf_int: {interval:.3f}\nDuration: {results.seconds:.6f}\n"

    # A group's keys are its prefix and a metric; the main metric has a key of its own in some.
    groups = [("overall", "overall_score", list(results.tasks))]
    for number, tasks in enumerate(results.by("dataset").values(), start=1):
        groups.append((f"dataset_{number}", f"dataset_{number}", tasks))
    groups += [(f"{ways}_ways", "", tasks) for ways, tasks in results.by("ways").items()]
    groups += [(f"{shots}_shot", "", tasks) for shots, tasks in results.by("shots").items()]
    lines = []
    for prefix, main_key, tasks in groups:
        for metric in tasks[0].metrics if all_metrics else [results.metric]:
            key = main_key if main_key and metric == results.metric else f"{prefix}_{metric}"
            lines.append(f"{key}: {results.score(tasks, metric)[0]}\n")
    return "".join(lines) + f"duration: {results.seconds}\n"
