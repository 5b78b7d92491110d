"""The three challenges' rules for test tasks and scores."""

from dataclasses import dataclass

from ..errors import MetaDeltaError
from .tasks import Span, TaskShape


@dataclass(frozen=True)
class Protocol:
    """One challenge's rules. To add a protocol, add an entry to `PROTOCOLS`."""

    shape: TaskShape
    image_size: int
    tasks: int  # The number of tasks for each test data set.
    test_datasets: int
    metric: str
    score_key: str  # The main score's key in `scores.txt`.
    year: int = 2022  # Submissions and `scores.txt` have the form of this year: 2021 or 2022.


class _Protocols(dict[str, Protocol]):
    def __missing__(self, name: str) -> Protocol:
        raise MetaDeltaError(f"The protocol must be one of {', '.join(self)}, not {name!r}.")


PROTOCOLS = _Protocols(
    {
        "cross-domain": Protocol(
            TaskShape(ways=Span(2, 20), shots=Span(1, 20), queries=20),
            image_size=128,
            tasks=100,
            test_datasets=10,
            metric="normalized_accuracy",
            score_key="overall_score",
        ),
        "aaai2021": Protocol(
            TaskShape(ways=5, shots=1, queries=19),
            image_size=28,
            tasks=600,
            test_datasets=1,
            metric="accuracy",
            score_key="set1_score",
            year=2021,
        ),
        "neurips2021": Protocol(
            TaskShape(ways=5, shots=5, queries=19),
            image_size=128,
            tasks=600,
            test_datasets=1,
            metric="accuracy",
            score_key="score",
            year=2021,
        ),
    }
)
