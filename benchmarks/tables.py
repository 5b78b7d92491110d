"""The benchmarks' results, and the tables in the docs that are made from them.

Each benchmark saves its tables under `benchmarks/results/`. `make tables` then puts them between
the marks `<!-- results: NAME -->` and `<!-- end -->` in the docs.
"""

import re
from pathlib import Path

import torch

from metadelta import __version__
from metadelta.system.devices import number_type
from metadelta.system.files import read_json, write_json, write_text
from metadelta.system.hardware import usable_cores

ROOT = Path(__file__).parents[1]
RESULTS = Path(__file__).with_name("results")

_MARKED = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def publish(name: str, table: list[list[str]]) -> None:
    """Print a table, whose first row is its header, and save it with what it was measured on."""
    print(_markdown(table))
    rows = [" | ".join(row) for row in table]
    write_json(
        RESULTS / f"{name}.json", {"version": __version__, "machine": _machine(), "rows": rows}
    )


def with_results(page: str) -> str:
    """The page with each marked table as its results file has it."""

    def table(mark: re.Match[str]) -> str:
        saved = read_json(RESULTS / f"{mark[2]}.json")
        rows = _markdown([row.split(" | ") for row in saved["rows"]])
        return f"{mark[1]}{rows}\n*Version {saved['version']}, on {saved['machine']}.*\n{mark[3]}"

    return _MARKED.sub(table, page)


def main() -> None:
    for page in sorted(ROOT.glob("docs/*.md")):
        write_text(page, with_results(page.read_text(encoding="utf-8")))


def _markdown(table: list[list[str]]) -> str:
    header, *rows = table
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _machine() -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}"
    has_bfloat16 = number_type(torch.device("cpu"), "auto") == torch.bfloat16
    return f"{usable_cores()} cores {'with' if has_bfloat16 else 'without'} bfloat16"


if __name__ == "__main__":
    main()
