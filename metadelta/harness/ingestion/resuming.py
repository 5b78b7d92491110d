"""The record that ingestion keeps as it goes, and carrying on from it after an interruption."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...errors import MetaDeltaError
from ...system.files import read_json, remove_scratch_files, write_json
from ..predictions import prediction_path, read_predictions
from .job import Job

REPORT = "logs/report.json"
EVENTS = "logs/events.txt"
META_TRAINED = "logs/meta_trained"

_REQUEST = "logs/request.json"
_FREE_TO_CHANGE = ("time_budget", "devices", "cache_megabytes", "provenance")


@dataclass(frozen=True)
class Earlier:
    """What the interrupted attempts have done."""

    seconds: float = 0
    report: dict[str, Any] = field(default_factory=dict)


class ReportWriter:
    """Puts the submission's report on disk, so that it outlasts a killed run."""

    def __init__(self, job: Job, earlier: Earlier) -> None:
        self._folder, self._earlier = job.request.output, earlier.report
        self._report = earlier.report
        record = {"settings": _settings(job), "began": time.time() - earlier.seconds}
        write_json(self._folder / _REQUEST, record)

    def update(self, facts: dict[str, Any]) -> dict[str, Any]:
        """Return the report as it now stands. New notes also go to the log of events."""
        report = self._earlier | {k: v for k, v in facts.items() if v or k not in self._earlier}
        if earlier_notes := self._earlier.get("notes"):
            report["notes"] = [*earlier_notes, *facts.get("notes", [])]
        with suppress(MetaDeltaError, OSError):  # A full disk stops what matters, with its reason.
            for note in report.get("notes", [])[len(self._report.get("notes", [])) :]:
                with (self._folder / EVENTS).open("a", encoding="utf-8") as events:
                    print(time.strftime("%Y-%m-%d %H:%M:%S"), note, file=events)
            write_json(self._folder / REPORT, report)
        self._report = report
        return report


def can_resume(output: Path) -> bool:
    return (output / _REQUEST).is_file()


def resumed(job: Job) -> tuple[Job, Earlier]:
    """The job, less the tasks that have whole answers already."""
    output = job.request.output
    record, settings = read_json(output / _REQUEST), _settings(job)
    if changed := [
        key
        for key in settings | record["settings"]
        if settings.get(key) != record["settings"].get(key)
    ]:
        raise MetaDeltaError(
            f"The run in {output} had another {changed[0]}. To resume it, repeat its command."
        )
    remove_scratch_files(output)
    answered = 0
    with suppress(MetaDeltaError):
        for task in job.tasks:
            read_predictions(prediction_path(output, answered + 1), task)
            answered += 1
    last_sign = max(path.stat().st_mtime for path in [output, *(output / "logs").iterdir()])
    report = read_json(output / REPORT) if (output / REPORT).is_file() else {}
    note = f"The run was resumed with {answered} of {len(job.tasks)} tasks answered."
    report["notes"] = [*report.get("notes", []), note]
    return replace(job, answered=answered), Earlier(max(0, last_sign - record["began"]), report)


def _settings(job: Job) -> dict[str, Any]:
    """All that must stay the same for earlier answers and checkpoints to count."""
    request = job.request
    config = request.options.get("config", {})
    return {
        "data": [[d.name, len(d.files)] for d in (*job.train, *job.validation, *job.test)],
        "submission": request.submission.resolve().name,
        "protocol": request.protocol,
        "number of tasks": len(job.tasks),
        "seed": request.seed,
        "image size": job.image_size,
        "learner": request.options.get("learner"),
        "config": {key: value for key, value in config.items() if key not in _FREE_TO_CHANGE},
    }
