"""The settings of MetaDelta's own runs, as `metadelta compare` shows them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..harness.scoring.comparison import Contender, Table
from ..system.yaml_files import read_yaml

# These follow from the seed and the machine, not from what the user chose.
_INCIDENTAL = ("seed", "plan", "provenance")


def run_settings(folder: Path) -> dict[str, Any]:
    """A run's saved config, by dotted keys. Other people's submissions save none."""
    config = folder / "ingestion" / "model" / "config.yaml"
    raw = read_yaml(config) if config.is_file() else {}
    return dict(_flatten({key: value for key, value in raw.items() if key not in _INCIDENTAL}))


def settings_table(contenders: Sequence[Contender]) -> Table:
    """The settings on which the contenders that have a config differ."""
    known = [contender for contender in contenders if contender.settings]
    table = [["Setting", *(contender.name for contender in known)]]
    for key in dict.fromkeys(key for contender in known for key in contender.settings):
        values = [str(contender.settings.get(key, "")) for contender in known]
        # A worker that some lack is one difference, shown by its encoder.
        worker = ".".join(key.split(".")[:2]) + ".encoder"
        compared = values
        if key.startswith("workers.") and key != worker:
            compared = [v for v, c in zip(values, known, strict=True) if worker in c.settings]
        if len(set(compared)) > 1:
            table.append([key, *values])
    return table


def _flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict) and key != "blocks":
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
