"""What submission and competition bundles have in common."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..system.files import atomic, require_new

PACKAGE = Path(__file__).parents[1]
TEMPLATES = Path(__file__).with_name("templates")


@contextmanager
def new_zip(path: Path, overwrite: bool) -> Iterator[zipfile.ZipFile]:
    require_new(path, overwrite)
    with (
        atomic(path) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        yield archive


def add_tree(archive: zipfile.ZipFile, source: Path, name: str, skip: Sequence[str] = ()) -> None:
    """Add a file or a folder under `name`, less caches, hidden files and the `skip` paths."""
    for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
        inner = file.relative_to(source)
        unwanted = any(part.startswith((".", "__pycache__")) for part in inner.parts)
        if file.is_file() and not unwanted and not any(map(inner.is_relative_to, skip)):
            archive.write(file, Path(name, inner).as_posix())
