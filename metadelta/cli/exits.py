"""How every program ends when something goes wrong."""

import atexit
import gc
import io
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import MetaDeltaError

_YOUNG_COLLECTIONS_PER_FULL = 200  # Python's own is 10.


@contextmanager
def clean_exit() -> Iterator[None]:
    """Show errors and warnings without source lines, and clean up on SIGTERM as on Ctrl-C."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file name that the terminal cannot encode must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing torch and timm makes a million lasting objects. Each full collection walks them all.
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS_PER_FULL)
    atexit.register(gc.freeze)
    try:
        yield
    except (MetaDeltaError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
