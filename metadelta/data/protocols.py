"""The three challenges' rules for test tasks and scores."""

from dataclasses import dataclass

from .tasks import Span, TaskShape


@dataclass(frozen=True)
class Protocol:
    shape: TaskShape
    image_size: int
    tasks: int  # For each test data set.
    test_datasets: int
    metric: str
    score_key: str


PROTOCOLS = {
    "cross-domain": Protocol(
        TaskShape(Span(2, 20), Span(1, 20), 20),
        128,
        100,
        10,
        "normalized_accuracy",
        "overall_score",
    ),
    "aaai2021": Protocol(TaskShape(5, 1, 19), 28, 600, 1, "accuracy", "set1_score"),
    "neurips2021": Protocol(TaskShape(5, 5, 19), 128, 600, 1, "accuracy", "score"),
}
