"""Parts of the user's own, named as `module:name`."""

import ast
import importlib.util
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import MetaDeltaError


def is_plugin(name: str) -> bool:
    """Whether this names the user's own code, and not a built-in part."""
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
    _search_current_folder()
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise MetaDeltaError(
            f"Cannot load the {kind} {name!r}: {error}. "
            "Its module must be in the current folder or on PYTHONPATH."
        ) from error


def plugin_sources(name: str) -> list[Path]:
    """Find a plug-in's code without running it. The list is empty if there is none.

    First comes the file of its module, or the folder of its top package. Then come the modules
    that it imports from beside it, unless it is an installed library.
    """
    _search_current_folder()
    sources = _top_sources(name.partition(":")[0])
    for source in sources:  # The list grows as imports are found.
        if source.parent.name in ("site-packages", "dist-packages"):
            continue
        files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
        for module in sorted({module for file in files for module in _imports(file)}):
            beside = [path for path in _top_sources(module) if path.parent == source.parent]
            sources += [path for path in beside if path not in sources]
    return sources


def _search_current_folder() -> None:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def _top_sources(module: str) -> list[Path]:
    with suppress(ValueError):  # The name is empty, or the module was made in memory.
        if spec := importlib.util.find_spec(module.partition(".")[0]):
            file = [spec.origin] if spec.origin and spec.has_location else []
            return [Path(place) for place in spec.submodule_search_locations or file]
    return []


def _imports(file: Path) -> list[str]:
    modules = []
    with suppress(SyntaxError, ValueError):  # Importing the plug-in reports these.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules.append(node.module)
    return modules
