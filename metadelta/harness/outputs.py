"""Making way for a program's output without losing an earlier run's."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from ..errors import MetaDeltaError
from ..system.files import dated_name


def require_apart(folder: Path, inputs: Iterable[Path]) -> None:
    for path in (*inputs, Path.cwd()):
        if path.resolve().is_relative_to(folder.resolve()):
            raise MetaDeltaError(
                f"The output folder {folder} holds {path}, which is in use. Choose another."
            )


def fresh_folder(folder: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    """Leave `folder` empty. What was in it is renamed, or deleted if the user said to overwrite."""
    try:
        if folder.exists() and any(folder.iterdir()):
            require_apart(folder, inputs)
            if overwrite:
                _empty(folder)
            else:
                folder.resolve().rename(dated_name(folder.resolve()))
        folder.resolve().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MetaDeltaError(
            f"Cannot use {folder} for the output: {error.strerror}. Choose another folder."
        ) from error


def _empty(folder: Path) -> None:
    """The folder itself stays, since on the platforms it is a mount point."""
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
