"""Loading presets and config files."""

from pathlib import Path
from typing import Any

from ..errors import MetaDeltaError
from ..system.files import read_yaml
from .schema import parse
from .settings import Config

PRESETS = Path(__file__).with_name("presets")


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_config(preset: str | None = None, file: Path | None = None, **overrides: Any) -> Config:
    """Load a preset or a config file. Overrides that are None are passed over.

    >>> load_config("paper", seed=1).decoder.name
    'mct'
    """
    if preset and file:
        raise MetaDeltaError(
            f"Give a preset or a config, not both. {file} can begin with 'extends: {preset}'."
        )
    path = file or _preset_path(preset or "default")
    given = {key: value for key, value in overrides.items() if value is not None}
    return parse(Config, _merge(_read(path.resolve(), ()), given), str(file or path.stem))


def _preset_path(name: str) -> Path:
    if name.lower() not in preset_names():
        raise MetaDeltaError(f"Unknown preset {name!r}. Choose from {', '.join(preset_names())}.")
    return PRESETS / f"{name.lower()}.yaml"


def _read(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if path in extended_by:
        raise MetaDeltaError(f"{path} extends itself. Remove one 'extends'.")
    raw = read_yaml(path)
    if "extends" not in raw:
        return raw
    name = str(raw.pop("extends"))
    base = (path.parent / name).resolve() if Path(name).suffix else _preset_path(name)
    merged = _merge(_read(base, (*extended_by, path)), raw)
    for key in ("workers", "challengers"):
        if isinstance(workers := merged.get(key), dict):
            merged[key] = {name: spec for name, spec in workers.items() if spec is not None}
    return merged


def _merge(base: Any, change: Any) -> Any:
    """Mappings merge key by key, except where what they would inherit cannot fit."""
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    if any(change.get(key, base.get(key)) != base.get(key) for key in ("encoder", "name")):
        return change
    return base | {
        key: value if key in ("blocks", "plan") else _merge(base.get(key), value)
        for key, value in change.items()
    }
