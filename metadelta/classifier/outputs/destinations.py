"""Checking and locking the places that `predict` writes to, before any long work."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import permutations
from pathlib import Path

from ...errors import MetaDeltaError
from ...system.files import require_new
from ...system.locks import locked
from .sorting import REVIEW


def require_apart(
    files: Sequence[Path], folder: Path | None, model: Path, images: Iterable[Path]
) -> None:
    """Refuse output `files` or an output `folder` that would replace an input or one another."""
    for file in files:
        if _covers(file, model):
            raise MetaDeltaError(f"{file} is the model, or holds it. Choose another output.")
    for file, other in [*permutations(files, 2), *((file, folder) for file in files if folder)]:
        if _covers(file, other):
            raise MetaDeltaError(f"The outputs {file} and {other} collide. Rename one.")
    if folder and folder.exists() and not folder.is_dir():
        raise MetaDeltaError(f"{folder} is a file. Give a folder to sort into.")
    if existing := [file for file in files if file.exists()]:
        for image in filter(Path.exists, images):
            if same := next(filter(image.samefile, existing), None):
                raise MetaDeltaError(f"{same} is one of the images. Choose another output.")


@contextmanager
def reserved(files: Sequence[Path], folder: Path | None, overwrite: bool) -> Iterator[None]:
    """Be the only command that writes these `files` and sorts into this `folder`."""
    with ExitStack() as locks:
        for file in files:
            require_new(file, overwrite)
            locks.enter_context(locked(file))
            require_new(file, overwrite)  # Another command may have finished in between.
        if folder:  # The lock goes inside, since the folder above may be read-only.
            locks.enter_context(locked(folder / REVIEW))
        yield


def _covers(file: Path, other: Path) -> bool:
    """Whether `other` is `file` or lies below it, through links and ignoring case."""
    if file.exists() and other.exists() and file.samefile(other):
        return True
    outer, inner = (Path(os.path.realpath(path).casefold()) for path in (file, other))
    return inner.is_relative_to(outer)
