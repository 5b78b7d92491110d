"""What submission and competition bundles have in common."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import MetaDeltaError
from ..system.files import atomic, require_new
from ..system.locks import locked

PACKAGE = Path(__file__).parents[1]
OWN_SUBMISSION = PACKAGE / "submission" / "program"  # MetaDelta itself, as a harness sees it.
TEMPLATES = Path(__file__).with_name("templates")


@contextmanager
def new_zip(path: Path, overwrite: bool) -> Iterator[zipfile.ZipFile]:
    """Yield an archive that appears at `path` once it is whole. Only a zip is overwritten."""
    require_new(path, overwrite=True)  # The lock needs a folder that can be written to.
    with locked(path):
        require_new(path, overwrite)
        if path.exists() and path.stat().st_size and not zipfile.is_zipfile(path):
            raise MetaDeltaError(f"{path} is not a zip, so it is kept. Choose another name.")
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
