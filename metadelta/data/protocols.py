"""The three challenges' rules for test tasks and scores, and variants of them.

A variant's name states its changes, as in "cross-domain/5-way/1-shot/15-query/84-px". So whatever
records a protocol's name has recorded the whole protocol.
"""

import re
from dataclasses import dataclass, replace

from ..errors import MetaDeltaError
from .tasks import Span, TaskShape

# What a variant can change: the unit in its name, and the least value.
_CHANGES = {
    "ways": ("way", 2),
    "shots": ("shot", 1),
    "queries": ("query", 1),
    "image_size": ("px", 16),
}
_VARIANT = re.compile(
    "(?P<base>[^/]+)"
    + "".join(f"(?:/(?P<{key}>[0-9]{{1,9}})-{unit})?" for key, (unit, _) in _CHANGES.items())
)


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
        base, changes = _parts(name)
        rules, size = self[base], changes.pop("image_size", self[base].image_size)
        shape = TaskShape(**vars(rules.shape) | changes)
        return replace(rules, shape=shape, image_size=size)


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


def variant(protocol: str, **changes: int | None) -> str:
    """Name a protocol with other `ways`, `shots`, `queries` or `image_size`. None changes nothing.

    >>> variant("aaai2021", shots=5, queries=15, ways=5)
    'aaai2021/5-shot/15-query'
    """
    base, values = _parts(protocol)
    values |= {key: _checked(key, value) for key, value in changes.items() if value is not None}
    own = vars(PROTOCOLS[base].shape) | {"image_size": PROTOCOLS[base].image_size}
    changed = [key for key in _CHANGES if values.get(key, own[key]) != own[key]]
    return "/".join([base, *(f"{values[key]}-{_CHANGES[key][0]}" for key in changed)])


def base_of(protocol: str) -> str:
    """The challenge's name in a variant's."""
    return _parts(protocol)[0]


def _parts(name: str) -> tuple[str, dict[str, int]]:
    match = _VARIANT.fullmatch(name)
    if not match or match["base"] not in PROTOCOLS:
        raise MetaDeltaError(
            f"The protocol must be one of {', '.join(PROTOCOLS)}, not {name!r}. Changes follow "
            "in this order: cross-domain/5-way/1-shot/15-query/84-px."
        )
    return match["base"], {key: _checked(key, int(match[key])) for key in _CHANGES if match[key]}


def _checked(key: str, value: int) -> int:
    if value < (least := _CHANGES[key][1]):
        raise MetaDeltaError(f"The {key.replace('_', ' ')} must be at least {least}, not {value}.")
    return value
