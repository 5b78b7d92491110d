"""A benchmark's outcome, and its table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import MetaDeltaError
from ..harness.metrics import mean_and_interval
from ..harness.scoring.tables import Table, as_csv, as_latex, as_markdown
from ..system.files import require_new, write_text

_SUFFIXES = (".csv", ".md", ".tex")


class Row(NamedTuple):
    """Figures are in percent, and an interval is half the width of the 95% interval.

    The difference is from the first method of the same setting, paired on the same tasks.
    """

    method: str
    setting: str
    ways: int
    shots: int
    accuracy: float
    interval: float
    difference: float
    difference_interval: float


@dataclass(frozen=True)
class Benchmark:
    """`accuracies` maps (method, setting, shots) to each task's share of right answers."""

    ways: int
    accuracies: Mapping[tuple[str, str, int], np.ndarray] = field(repr=False)
    notes: tuple[str, ...]  # These state the protocol and the encoders.

    @property
    def rows(self) -> list[Row]:
        """One for each method, setting and number of shots."""
        rows, firsts = [], dict[tuple[str, int], np.ndarray]()
        for (method, setting, shots), own in self.accuracies.items():
            gains = own - firsts.setdefault((setting, shots), own)
            figures = *mean_and_interval(100 * own), *mean_and_interval(100 * gains)
            rows.append(Row(method, setting, self.ways, shots, *figures))
        return rows

    def table(self) -> Table:
        """Methods by shots, with the header first."""
        header, firsts = ["Method", "Setting"], dict[str, str]()
        for shots in dict.fromkeys(shots for *_, shots in self.accuracies):
            header += [f"{self.ways}-way {shots}-shot", "Difference"]
        lines: dict[tuple[str, str], list[str]] = {}
        for row in self.rows:
            is_first = firsts.setdefault(row.setting, row.method) == row.method
            lines.setdefault((row.method, row.setting), [row.method, row.setting]).extend(
                [
                    f"{row.accuracy:.2f} ± {row.interval:.2f}",
                    "" if is_first else f"{row.difference:.2f} ± {row.difference_interval:.2f}",
                ]
            )
        return [header, *lines.values()]

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write a .md or .tex file of the table, or a .csv file with a line for each accuracy."""
        path = Path(path)
        require_table_file(path, overwrite)
        match path.suffix.lower():
            case ".csv":
                lines = [
                    [*map(str, row[:4]), f"{row.accuracy:.2f}", f"{row.interval:.2f}"]
                    for row in self.rows
                ]
                write_text(path, as_csv([list(Row._fields[:6]), *lines]))
            case ".md":
                write_text(path, as_markdown(self.table()))
            case ".tex":
                write_text(path, as_latex(self.table()))

    def __str__(self) -> str:
        return "\n".join([as_markdown(self.table()), *self.notes])


def require_table_file(path: Path, overwrite: bool) -> None:
    """Check, before any long work, that `Benchmark.save` can write here."""
    if path.suffix.lower() not in _SUFFIXES:
        raise MetaDeltaError(f"The name of {path} must end in one of {', '.join(_SUFFIXES)}.")
    require_new(path, overwrite)
