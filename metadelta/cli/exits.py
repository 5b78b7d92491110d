"""How every program ends when something goes wrong."""

import io
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import MetaDeltaError


@contextmanager
def clean_exit() -> Iterator[None]:
    """Show errors and warnings without source lines, and clean up on SIGTERM as on Ctrl-C."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file name that the terminal cannot encode must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (MetaDeltaError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
