"""`metadelta init`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument


def init(folder: Annotated[Path, Argument(help="A new or empty folder.")]) -> None:
    """Write a short, working submission to start from."""
    from ..packaging.starter import write_starter

    write_starter(folder)
    print(f"Wrote {folder / 'model.py'}. Try it on the sample data:")
    print(f"  metadelta run --out runs/starter --tasks 5 --submission {shlex.quote(str(folder))}")
