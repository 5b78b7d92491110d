"""Ingestion: a watchdog that runs a submission in a child process and holds it to its limits."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import psutil

from ...errors import MetaDeltaError
from ...system.files import write_text
from ...system.peak_memory import PeakMemory
from ...system.processes import Child
from ...system.yaml_files import write_yaml
from ..identity import labels_digest
from ..outputs import EXPERIMENTAL_SETTINGS, INGESTION, METADATA
from .job import Ingestion, Job, prepared
from .resuming import Earlier, ReportWriter, can_resume, record_start, remove_scratch, resumed

_TICK_SECONDS = 0.5
_EXIT_SECONDS = 0.5


@dataclass
class Status:
    """A run so far."""

    tasks: int
    deadline: float | None
    phase: str = "starting"
    answered: int = 0
    # The seconds are counted for each phase.
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    peak_memory: int = 0  # This is in bytes, for all the run's processes together.
    report: dict[str, Any] = field(
        default_factory=dict
    )  # The submission gave `logger.report` this.


Observer = Callable[[Status], None]


def ingest(request: Ingestion, observe: Observer = lambda _: None) -> Status:
    """Meta-train and meta-test a submission, writing the official files to `request.output`."""
    with prepared(request, reserve=_EXIT_SECONDS) as job, INGESTION.lock(request.output):
        return run_job(job, observe)


def run_job(job: Job, observe: Observer, make_way: Callable[[], None] = lambda: None) -> Status:
    """Ingest into a locked folder. A fresh run calls `make_way` before it touches any file."""
    request = job.request
    if request.resume and can_resume(request.output):
        job, earlier = resumed(job)
    else:
        job, earlier = replace(job, request=replace(request, resume=False)), Earlier()
        make_way()
        INGESTION.clear(request.output, request.overwrite, request.inputs)
        write_text(request.output / EXPERIMENTAL_SETTINGS, _describe(job))
        (request.output / "model").mkdir(exist_ok=True)
        record_start(job)
    status = Status(len(job.tasks), request.deadline, answered=job.answered, report=earlier.report)
    observe(status)
    if job.answered < len(job.tasks):
        child = Child(f"{__package__}.runner", "serve")
        try:
            _watch(child, job, status, ReportWriter(request.output, earlier), observe)
        finally:
            child.kill()
            remove_scratch(request.output)
    metadata = {
        "Total execution time": earlier.seconds + time.monotonic() - job.began,
        "Meta-train time": status.seconds["meta-training"],
        "Meta-test time": status.seconds["meta-testing"],
        "Number of test datasets": len(job.test),
        "Tasks per dataset": len(job.tasks) // len(job.test),
        "Protocol": request.protocol,
        "Image size": job.image_size,
        "Setting": request.setting,
        **({"Decoder": request.decoder} if request.decoder else {}),
        "Seed": request.seed,
        "Test labels digest": labels_digest(job.test),
        "Peak memory in bytes": status.peak_memory,
    }
    write_yaml(request.output / METADATA, metadata)
    return status


def _watch(child: Child, job: Job, status: Status, writer: ReportWriter, observe: Observer) -> None:
    limit = job.request.max_task_seconds
    deadline = (job.request.deadline or math.inf) - _EXIT_SECONDS
    task_deadline, last_event, memory = math.inf, time.time(), PeakMemory(psutil.Process())
    with suppress(OSError):  # A child that died at once is noticed below.
        child.send(job)
    while True:
        kind, content = _next_event(child, status, min(deadline, task_deadline))
        now = time.time()
        status.seconds[status.phase] += now - last_event
        last_event = now
        if now > task_deadline:
            raise MetaDeltaError(
                f"Task {status.answered + 1} took over the {limit:g} s it may take."
            )
        match kind:
            case "done":
                return
            case "error":
                raise MetaDeltaError(
                    content if status.phase != "meta-testing" else _during(status, content)
                )
            case "phase":
                status.phase = content
            case "report":
                status.report = writer.update(content)
            case "loaded":
                task_deadline = now + limit
            case "task":  # Officially loading is not timed, but it must not hang for ever.
                task_deadline = now + max(limit, 600)
            case "answered":
                status.answered, task_deadline = content, math.inf
        if now > deadline:
            raise MetaDeltaError(
                f"The time budget ran out while {status.phase}, with {status.answered} of "
                f"{status.tasks} tasks answered. Give a larger budget, or ask for fewer tasks."
            )
        status.peak_memory = memory.peak()
        observe(status)


def _next_event(child: Child, status: Status, until: float) -> tuple[str, Any]:
    try:
        return child.receive(max(0, min(_TICK_SECONDS, until - time.time())))
    except TimeoutError:
        # Processes that the submission forked can hold the pipe open after it has died.
        if child.process.poll() is None:
            return "tick", None
    except (EOFError, OSError):
        with suppress(psutil.TimeoutExpired):
            child.process.wait(1)
    return "error", f"The submission ended while {status.phase}, with exit status {child.kill()}."


def _during(status: Status, message: str) -> str:
    task = f"Task {status.answered + 1}"
    return message if message.startswith(task) else f"{task}: {message}"


def _describe(job: Job) -> str:
    settings = {
        "Train datasets": len(job.train),
        "Validation datasets": len(job.validation),
        "Test datasets": len(job.test),
        "Image size": job.image_size,
        "Random seed": job.request.seed,
        "Protocol": job.request.protocol,
        "Train data format": job.settings.train_data_format,
        "Batch size": job.settings.batch_size,
        "Train tasks": job.settings.train_config.shape(),
        "Validation tasks": job.settings.valid_config.shape(),
    }
    return "".join(f"{name}: {value}\n" for name, value in settings.items())
