"""What our ingestion tells a submission beyond the official contract, as `logger.context`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .protocols import PROTOCOLS
from .tasks import TaskRows


@dataclass(frozen=True)
class TestSize:
    """How much meta-testing there will be. It says nothing of any image or label."""

    __test__ = False  # This stops pytest from collecting the class.

    tasks: int
    distinct_images: int
    task_images: int  # This is the root mean square, since the large tasks cost the most.

    @classmethod
    def of(cls, tasks: Sequence[TaskRows]) -> "TestSize":
        """Count the images of tasks that have been drawn."""
        distinct = {(task.dataset, row) for task in tasks for row in task.rows.tolist()}
        typical = np.sqrt(np.mean([len(task.rows) ** 2 for task in tasks]))
        return cls(len(tasks), len(distinct), round(typical))

    @classmethod
    def expected(
        cls,
        protocol: str,
        per_dataset: int | None,
        datasets: int | None,
        distinct_images: int | None,
    ) -> "TestSize":
        """Estimate for unseen data. Without `distinct_images`, no image is taken to repeat."""
        rules = PROTOCOLS[protocol]
        tasks = (per_dataset or rules.tasks) * (datasets or rules.test_datasets)
        ways, shots = (
            np.array([n]) if isinstance(n, int) else np.arange(n.least, n.most + 1)
            for n in (rules.shape.ways, rules.shape.shots)
        )
        sizes = np.outer(ways, shots + rules.shape.queries)
        drawn = round(tasks * sizes.mean())
        return cls(tasks, min(drawn, distinct_images or drawn), round(np.sqrt(np.mean(sizes**2))))


@dataclass(frozen=True)
class RunContext:
    """The rules of one run, and the user's options for the submission."""

    deadline: float | None  # The last task must be answered by this `time.time()`.
    test: TestSize
    protocol: str
    image_size: int
    balanced_queries: bool
    seed: int
    options: dict[str, Any] = field(default_factory=dict)
    resume_from: str | None = None  # A resumed run gets the interrupted run's model folder.
    decodes_once: bool = True  # The harness keeps the images that it has decoded.
