"""Loading presets and config files."""

from functools import reduce
from pathlib import Path
from typing import Any

from ..errors import MetaDeltaError
from ..system.yaml_files import read_yaml
from .checks import check_inherited_plan, check_plan, check_workers
from .schema import parse
from .settings import WORKER_GROUPS, Config

PRESETS = Path(__file__).resolve().with_name("presets")
MAX_EXTENDS = 32

Raw = dict[str, Any]  # Settings as YAML holds them.


def preset_names() -> list[str]:
    """The names that `load_config` and `extends` take."""
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_config(preset: str | None = None, file: Path | None = None, **overrides: Any) -> Config:
    """Load a preset or a config file. Overrides win over it, unless they are None.

    >>> load_config("paper", seed=1).decoder.name
    'mct'
    """
    if preset and file:
        raise MetaDeltaError(
            f"Give a preset or a config, not both. {file} can begin with 'extends: {preset}'."
        )
    path = file or _preset_path("default" if preset is None else preset)
    source = str(file or path.stem)
    merged: Raw = {}
    for layer_path, layer in _layers(path):
        check_inherited_plan(merged, layer, str(layer_path))
        merged = _without_removed_workers(_merge(merged, layer), merged, layer_path)
    given = {key: value for key, value in overrides.items() if value is not None}
    merged = _merge(merged, given)
    if isinstance(devices := merged.get("devices"), list | tuple):
        merged["devices"] = [str(name) if type(name) is int else name for name in devices]
    config = parse(Config, merged, source)
    check_workers(config, _merge(written_settings(file), given), source)
    check_plan(config, source)
    return config


def stated_settings(file: Path | None) -> set[str]:
    """The top-level settings that the user wrote in `file`, or in the files that it extends.

    Presets do not count. Nor does a config that a run saved, which spells out every default.
    """
    return set(written_settings(file))


def written_settings(file: Path | None, saved_too: bool = False) -> Raw:
    """What `stated_settings` names, with its values. `saved_too` counts a run's saved config."""
    layers = [
        layer
        for path, layer in (_layers(file) if file else [])
        if path.parent != PRESETS and (saved_too or "provenance" not in layer)
    ]
    merged: Raw = reduce(_merge, layers, {})
    return {key: value for key, value in merged.items() if key != "provenance"}


def _preset_path(name: str) -> Path:
    if name.lower() not in preset_names():
        raise MetaDeltaError(f"Unknown preset {name!r}. Choose from {', '.join(preset_names())}.")
    return PRESETS / f"{name.lower()}.yaml"


def _layers(file: Path) -> list[tuple[Path, Raw]]:
    """A file and those that it extends, the most basic first."""
    layers: dict[Path, Raw] = {}
    path = file.resolve()
    while path not in layers and len(layers) <= MAX_EXTENDS:
        layers[path] = read_yaml(path)
        if "extends" not in layers[path]:
            return list(reversed(layers.items()))
        name = layers[path].pop("extends")
        if not (isinstance(name, str) and name.isprintable()):
            raise MetaDeltaError(f"{path}: extends must name one preset or file, not {name!r}.")
        path = (path.parent / name).resolve() if Path(name).suffix else _preset_path(name)
    problem = "itself" if path in layers else f"more than {MAX_EXTENDS} files"
    raise MetaDeltaError(f"{file} extends {problem}. Remove one 'extends'.")


def _merge(base: Any, change: Any, keys: tuple[str, ...] = ()) -> Any:
    """Mappings merge key by key, except where what they would inherit cannot fit."""
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    match keys:
        case ("plan",) | ("workers" | "challengers", _, "blocks"):
            return change
        case ("workers" | "challengers", _) if _differ(base, change, "encoder"):
            return change
        case ("workers", _) if "levels" in change and "gpu_levels" in base:
            base = base | {"gpu_levels": []}  # They continued the levels that are replaced.
        case ("decoder",) | ("validation", "decoder") if _differ(base, change, "name"):
            return change
    return base | {key: _merge(base.get(key), value, (*keys, key)) for key, value in change.items()}


def _differ(base: Raw, change: Raw, key: str) -> bool:
    return key in base and key in change and base[key] != change[key]


def _without_removed_workers(merged: Raw, base: Raw, path: Path) -> Raw:
    """A worker that is set to null is removed, and so must be one that the base has."""
    for group in WORKER_GROUPS:
        if isinstance(workers := merged.get(group), dict):
            inherited = base[group] if isinstance(base.get(group), dict) else {}
            for name, worker in workers.items():
                if worker is None and name not in inherited:
                    raise MetaDeltaError(
                        f"{path}: {group}.{name} is null, but there is no such worker to remove. "
                        f"The file inherits {', '.join(inherited) or 'none'}."
                    )
            merged[group] = {name: worker for name, worker in workers.items() if worker is not None}
    return merged
