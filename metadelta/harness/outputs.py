"""The two programs' output folders. Only what an earlier run wrote is ever moved or deleted."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from ..errors import MetaDeltaError
from ..system.files import dated_name
from ..system.locks import locked

METADATA = "metadata_ingestion"
EXPERIMENTAL_SETTINGS = "logs/experimental_settings.txt"
SCORES = "scores.txt"
RESULTS = "results.json"
PAGE = "detailed_results.html"


@dataclass(frozen=True)
class Output:
    """What one program writes into its output folder."""

    program: str
    pattern: str  # This matches the name of everything that it writes at the top of the folder.
    markers: tuple[str, ...]  # Any of these files shows that it has written to a folder.

    def lock(self, folder: Path) -> AbstractContextManager[None]:
        """The lock file is inside the folder, whose parent may be read-only on a platform."""
        if folder.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise MetaDeltaError(f"Cannot use {folder} for the output. Choose a writable folder.")
        return locked(folder / self.program)

    def wrote(self, path: Path) -> bool:
        """Whether a run of this program wrote `path` at the top of its output folder."""
        return bool(re.fullmatch(self.pattern, path.name)) and any(
            path.parent.joinpath(marker).is_file() for marker in self.markers
        )

    def earlier(self, folder: Path, inputs: Iterable[Path]) -> list[Path]:
        """What an earlier run left. Raise if that is in use, or if other files are in the way."""
        found = [path for path in folder.glob("*") if re.fullmatch(self.pattern, path.name)]
        in_use = [path.resolve() for path in (*inputs, Path.cwd())]
        for path in found:
            is_empty = path.is_dir() and all(p.suffix == ".part" for p in path.iterdir())
            if not (self.wrote(path) or is_empty):
                raise MetaDeltaError(
                    f"{self.program.capitalize()} writes {path}, which exists and is not from an "
                    "earlier run. Move it, or choose another output folder."
                )
            if used := next((p for p in in_use if p.is_relative_to(path.resolve())), None):
                raise MetaDeltaError(
                    f"The output folder {folder} holds {used}, which is in use. Choose another."
                )
        # The markers go last, so that a move that is interrupted can be finished.
        markers = {marker.split("/")[0] for marker in self.markers}
        return sorted(filter(self.wrote, found), key=lambda path: path.name in markers)

    def clear(self, folder: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
        """Move an earlier run's output to a dated folder, or delete it with `overwrite`."""
        earlier = self.earlier(folder, inputs)
        if not overwrite:
            move_into(_place_for_earlier(folder.resolve(), earlier), earlier)
            return
        for path in earlier:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


INGESTION = Output(
    "ingestion", rf"task_\d+\.predict|model|logs|{METADATA}", (EXPERIMENTAL_SETTINGS, METADATA)
)
SCORING = Output("scoring", "|".join(map(re.escape, (SCORES, RESULTS, PAGE))), (SCORES,))


def move_into(folder: Path, paths: Sequence[Path]) -> None:
    """The folder is made only if there is something to move."""
    for path in paths:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.move(path, folder / path.name)


def _place_for_earlier(folder: Path, earlier: list[Path]) -> Path:
    """Beside the folder, as officially, unless it is a mount point or holds other files too."""
    is_shared = len(list(folder.glob("[!.]*"))) > len(earlier)
    if is_shared or os.path.ismount(folder) or not os.access(folder.parent, os.W_OK):
        return dated_name(folder / "earlier")
    return dated_name(folder)
