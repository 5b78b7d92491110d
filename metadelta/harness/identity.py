"""Identifying data and code by their content, so that no answer is matched with other input."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ..data.datasets import Dataset
from ..system.files import content_digest
from .outputs import INGESTION, SCORING

_LOG_SUFFIXES = (".log", ".out")


def labels_digest(datasets: Iterable[Dataset]) -> str:
    """Changes with any image's name, place in the order, or class. No image is opened."""
    digest = hashlib.sha256()
    for dataset in datasets:
        digest.update(b"\0\0")
        for file, label in zip(dataset.files, dataset.labels.tolist(), strict=True):
            digest.update(os.fsencode(f"{file.parent.name}/{file.name}\0{label}\0"))
    return digest.hexdigest()


def file_digests(root: Path, skip: Collection[Path] = ()) -> dict[str, str]:
    """The digest of a file, or of each file in a folder, by its relative name.

    Hidden files, caches, logs, virtual environments, runs' output and `skip` are left out.
    """
    if root.is_file():
        return {root.name: content_digest([root])}
    files = _files_in(root, {path.resolve() for path in (root, *skip)})
    return {file.relative_to(root).as_posix(): content_digest([file]) for file in files}


def _files_in(folder: Path, visited: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.glob("[!.]*")):
        if INGESTION.wrote(path) or SCORING.wrote(path) or not os.access(path, os.R_OK):
            continue
        if path.is_file() and path.suffix not in _LOG_SUFFIXES:
            yield path
        elif path.is_dir() and path.resolve() not in visited:
            visited.add(path.resolve())
            if path.name != "__pycache__" and not (path / "pyvenv.cfg").exists():
                yield from _files_in(path, visited)
