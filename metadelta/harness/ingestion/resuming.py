"""The record that ingestion keeps as it goes, and carrying on from it after an interruption."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...config.schema import parse, plain
from ...errors import MetaDeltaError
from ...system.files import content_digest, read_json, remove_scratch_files, write_json
from ..identity import file_digests, labels_digest
from ..predictions import prediction_path, read_predictions
from .job import Job

REPORT = "logs/report.json"
EVENTS = "logs/events.txt"
META_TRAINED = "logs/meta_trained"

_RECORD = "logs/request.json"
# A submission may write files of its own as it runs, so a new file counts only if it is code.
_CODE = (".py", ".gin", "config.json")


@dataclass(frozen=True)
class _Record:
    """All that must stay the same for earlier answers and checkpoints to count."""

    began: float
    settings: dict[str, Any]
    data: dict[str, str] = field(default_factory=dict)  # The digests of the labels and the images.
    files: dict[str, dict[str, str]] = field(default_factory=dict)  # Each dependency's digests.


@dataclass(frozen=True)
class Earlier:
    """What the interrupted attempts have done."""

    seconds: float = 0
    report: dict[str, Any] = field(default_factory=dict)


class ReportWriter:
    """Puts the submission's report on disk, so that it outlasts a killed run."""

    def __init__(self, folder: Path, earlier: Earlier) -> None:
        self._folder, self._earlier = folder, earlier.report
        self._report = earlier.report

    def update(self, facts: dict[str, Any]) -> dict[str, Any]:
        """Return the report as it now stands. New notes also go to the log of events."""
        report = self._earlier | {k: v for k, v in facts.items() if v or k not in self._earlier}
        if earlier_notes := self._earlier.get("notes"):
            report["notes"] = [*earlier_notes, *facts.get("notes", [])]
        # A full disk is reported when an answer or the learner cannot be written.
        with suppress(MetaDeltaError, OSError):
            for note in report.get("notes", [])[len(self._report.get("notes", [])) :]:
                with (self._folder / EVENTS).open("a", encoding="utf-8") as events:
                    print(time.strftime("%Y-%m-%d %H:%M:%S"), note, file=events)
            write_json(self._folder / REPORT, report)
        self._report = report
        return report


def record_start(job: Job) -> None:
    """Write what `resumed` will hold a later attempt to."""
    write_json(job.request.output / _RECORD, plain(_record(job)))


def can_resume(output: Path) -> bool:
    """Whether a run has started in this output folder."""
    return (output / _RECORD).is_file()


def resumed(job: Job) -> tuple[Job, Earlier]:
    """Return the job, less the tasks that have whole answers. Raise if its input has changed."""
    output = job.request.output
    last_sign = max(path.stat().st_mtime for path in _written_files(output))
    record = parse(_Record, read_json(output / _RECORD), str(output / _RECORD))
    if difference := _difference(record, _record(job)):
        raise MetaDeltaError(
            f"The run in {output} {difference}. It can be resumed only as it was: "
            "undo the change, or leave out --resume to start afresh."
        )
    remove_scratch(output)
    answered = 0
    with suppress(MetaDeltaError):
        for task in job.tasks:
            read_predictions(prediction_path(output, answered + 1), task)
            answered += 1
    seconds = max(0, last_sign - record.began)
    write_json(output / _RECORD, plain(replace(record, began=time.time() - seconds)))
    report = read_json(output / REPORT) if (output / REPORT).is_file() else {}
    note = f"The run was resumed with {answered} of {len(job.tasks)} tasks answered."
    report = ReportWriter(output, Earlier(seconds, report)).update({"notes": [note]})
    return replace(job, answered=answered), Earlier(seconds, report)


def remove_scratch(output: Path) -> None:
    """Remove a killed submission's half-written files, and no other command's."""
    for scratch in output.glob(".task_*.part"):
        scratch.unlink(missing_ok=True)
    for name in ("logs", "model"):
        remove_scratch_files(output / name)


def _written_files(output: Path) -> list[Path]:
    return [*output.glob("task_*.predict"), *(output / "logs").iterdir()]


def _record(job: Job) -> _Record:
    request, training = job.request, [*job.train, *job.validation]
    settings = {
        "protocol": request.protocol,
        "number of tasks": len(job.tasks),
        "seed": request.seed,
        "image size": job.image_size,
    }
    images = [file for dataset in training for file in dataset.files] + job.test_files()
    data = {"labels": labels_digest([*training, *job.test]), "images": content_digest(images)}
    sources = {"submission": job.code} | request.dependencies
    files = {name: file_digests(path, skip=[request.data]) for name, path in sources.items()}
    return _Record(time.time(), settings | request.fixed_settings, data, files)


def _difference(then: _Record, now: _Record) -> str | None:
    if not then.data:
        return "was started by a version that kept no digest of its data and code"
    if changed := _changed(then.settings, now.settings):
        return f"had another {changed[0]}"
    for name in then.files | now.files:
        before, after = then.files.get(name, {}), now.files.get(name, {})
        for file in _changed(before, after):
            if file in before or file.endswith(_CODE) or not before:
                return f"had another {name}: {file} differs"
    if changed := _changed(then.data, now.data):
        return f"had other {changed[0]}"
    return None


def _changed(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [key for key in then | now if then.get(key) != now.get(key)]
