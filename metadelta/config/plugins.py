"""Parts of the user's own, named as `module:name`."""

import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import MetaDeltaError


def is_plugin(name: str) -> bool:
    return ":" in name


def resolve(kind: str, name: str, built_in: Mapping[str, Any]) -> Any:
    """Find a built-in part by name, or import one from the Python path or the current folder."""
    if name in built_in:
        return built_in[name]
    if not is_plugin(name):
        raise MetaDeltaError(
            f"Unknown {kind} {name!r}. Choose from {', '.join(built_in)}, "
            "or name your own as module:name."
        )
    module, _, attribute = name.partition(":")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise MetaDeltaError(
            f"Cannot load the {kind} {name!r}: {error}. "
            "Its module must be in the current folder or on PYTHONPATH."
        ) from error
