"""Everything that ingestion can find out, and refuse, before it runs a submission."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.datasets import Dataset, read_split, require_files
from ...data.protocols import PROTOCOLS
from ...data.tasks import TaskRows, draw_test_tasks, require_room
from ...errors import MetaDeltaError
from .submissions import SubmissionSettings, opened, read_settings

MAX_TASKS = 100_000  # The limit is for each data set.
MAX_IMAGE_SIZE = 1024

_SECONDS_TO_START = 2


@dataclass(frozen=True)
class Ingestion:
    """What the user asks for."""

    data: Path
    output: Path
    submission: Path
    protocol: str = "cross-domain"
    tasks: int | None = None  # Tasks for each test data set; None is the protocol's number.
    image_size: int | None = None
    seed: int = 93
    deadline: float | None = None  # This is a reading of `time.time()`.
    max_task_seconds: float = 1000
    overwrite: bool = False
    resume: bool = False  # Carry on from what an interrupted run left in `output`.
    capture_output: bool = False  # Send what the submission prints to logs/output.txt.
    options: dict[str, Any] = field(default_factory=dict)  # The run context passes these on.
    # For the report. A submission is given a task's queries together, so it counts as
    # transductive unless the caller knows better.
    decoder: str | None = None
    setting: str = "transductive"
    # A run is resumed only if these JSON values, and what these files or folders hold, are as
    # they were. The keys name them in errors.
    fixed_settings: dict[str, Any] = field(default_factory=dict)
    dependencies: dict[str, Path] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Path]:
        """What making way for the output must not move."""
        return [self.data, self.submission, *self.dependencies.values()]


@dataclass(frozen=True)
class Job:
    """A request that has passed its checks, with its data and its test tasks."""

    request: Ingestion
    code: Path
    settings: SubmissionSettings
    image_size: int
    train: list[Dataset]
    validation: list[Dataset]
    test: list[Dataset]
    tasks: list[TaskRows]
    began: float  # This is a reading of `time.monotonic()`.
    answered: int = 0  # The first so many tasks were answered by the run that this carries on.

    def test_files(self) -> list[Path]:
        """The distinct images of the tasks that are still to be answered."""
        tasks = self.tasks[self.answered :]
        return list(dict.fromkeys(self.test[t.dataset].files[row] for t in tasks for row in t.rows))


def draw_protocol_tasks(
    data: Path, protocol: str, per_dataset: int | None, seed: int
) -> tuple[list[Dataset], list[TaskRows]]:
    """Return the test data sets and their tasks. No image is opened."""
    rules = PROTOCOLS[protocol]
    per_dataset = rules.tasks if per_dataset is None else per_dataset
    if not 1 <= per_dataset <= MAX_TASKS:
        raise MetaDeltaError(f"Ask for 1 to {MAX_TASKS:,} tasks a data set, not {per_dataset}.")
    if not 0 <= seed < 2**32:
        raise MetaDeltaError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
    datasets = read_split(data, "meta-test")
    return datasets, draw_test_tasks(datasets, rules.shape, per_dataset, seed)


@contextmanager
def prepared(request: Ingestion, reserve: float, reserve_per_task: float = 0) -> Iterator[Job]:
    """Yield the job while its code is unpacked, with seconds reserved for what follows it."""
    with opened(request.submission) as code:
        job = prepare(request, code)
        if request.deadline:
            deadline = request.deadline - reserve - reserve_per_task * len(job.tasks)
            if deadline - time.time() < _SECONDS_TO_START:
                raise MetaDeltaError(
                    "The time budget is too small even to start. Give a minute or more."
                )
            job = replace(job, request=replace(request, deadline=deadline))
        yield job


def prepare(request: Ingestion, code: Path) -> Job:
    """Read the data and the submission's settings, and draw the test tasks."""
    began = time.monotonic()
    if not request.max_task_seconds > 0:
        raise MetaDeltaError(f"--max_time must be above 0, not {request.max_task_seconds:g}.")
    settings = read_settings(code)
    size = (
        PROTOCOLS[request.protocol].image_size if request.image_size is None else request.image_size
    )
    if not 16 <= size <= MAX_IMAGE_SIZE:
        raise MetaDeltaError(f"The image size must be from 16 to {MAX_IMAGE_SIZE}, not {size}.")
    test, tasks = draw_protocol_tasks(request.data, request.protocol, request.tasks, request.seed)
    train = read_split(request.data, "meta-train")
    require_files([*train, *test])

    held_out = settings.validation_datasets or 0
    if held_out:
        if held_out >= len(train):
            raise MetaDeltaError(
                f"{code / 'config.json'} asks for {held_out} validation data sets, which leaves "
                f"none of the {len(train)} to train on. Lower validation_datasets."
            )
        train = [train[i] for i in np.random.RandomState(request.seed).permutation(len(train))]
    validation, train = train[:held_out], train[held_out:]
    for dataset in validation:
        require_room(dataset, settings.valid_config.shape())
    for dataset in train if settings.train_data_format == "task" else []:
        require_room(dataset, settings.train_config.shape())
    return Job(request, code, settings, size, train, validation, test, tasks, began)
