"""Finding a submission's code, and reading its `config.json`."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

from ...config.schema import AtLeast, Count, Positive, parse
from ...data.tasks import Span, TaskShape
from ...errors import MetaDeltaError
from ...system.files import read_json

MAX_UNPACKED_BYTES = 20 * 2**30

_UNPACKED = "metadelta-unpacked-"


def _span(name: str, least: int | None, most: int | None) -> Span:
    if least is None or most is None or least > most:
        raise ValueError(f"give either {name}, or min_{name} and a max_{name} that is no smaller.")
    return Span(least, most)


@dataclass(frozen=True)
class TaskSettings:
    """Training or validation tasks, in the official words: N is ways and k is shots."""

    N: Annotated[int, AtLeast(2)] | None = None
    min_N: Positive | None = 2
    max_N: Positive | None = 20
    k: Positive | None = None
    min_k: Positive | None = 1
    max_k: Positive | None = 20
    query_images_per_class: Count = 20

    def __post_init__(self) -> None:
        self.shape()

    def shape(self) -> TaskShape:
        ways = self.N or _span("N", self.min_N, self.max_N)
        shots = self.k or _span("k", self.min_k, self.max_k)
        return TaskShape(ways, shots, self.query_images_per_class)


@dataclass(frozen=True)
class SubmissionSettings:
    """A submission's `config.json`, with the official defaults."""

    train_data_format: Literal["task", "batch"] = "task"
    batch_size: Positive | None = 16
    validation_datasets: Count | None = None
    train_config: TaskSettings = TaskSettings(N=5, min_N=None, max_N=None)
    valid_config: TaskSettings = TaskSettings()


def read_settings(folder: Path) -> SubmissionSettings:
    """Keys that the contract does not name are the submission's own, and are passed over."""
    path = folder / "config.json"
    settings = _known(SubmissionSettings, read_json(path) if path.exists() else {})
    for key in ("train_config", "valid_config"):
        if isinstance(settings.get(key), dict):
            settings[key] = _known(TaskSettings, settings[key])
    return parse(SubmissionSettings, settings, str(path))


def _known(kind: type, raw: dict[str, Any]) -> dict[str, Any]:
    return {field.name: raw[field.name] for field in fields(kind) if field.name in raw}


@contextmanager
def opened(submission: Path) -> Iterator[Path]:
    """Yield the folder that holds `model.py`, unpacking a zip for as long as it is needed."""
    if submission.is_dir():
        yield _code_folder(submission, submission)
        return
    with tempfile.TemporaryDirectory(prefix=_UNPACKED) as scratch:
        _unpack(submission, Path(scratch))
        yield _code_folder(Path(scratch), submission)


def remove_unpacked(code: Path) -> None:
    """Remove the scratch folder of an unpacked zip. `code` is what `opened` gave for it."""
    shutil.rmtree(code.parent if code.parent.name.startswith(_UNPACKED) else code, True)


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as contents:
            for name in contents.namelist():
                entry = PureWindowsPath(name)  # Knows both kinds of slash, and drive letters.
                if entry.anchor or ".." in entry.parts:
                    raise MetaDeltaError(f"{archive}: the entry {name!r} leads outside the zip.")
            if sum(entry.file_size for entry in contents.infolist()) > MAX_UNPACKED_BYTES:
                raise MetaDeltaError(f"{archive} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB.")
            contents.extractall(folder)
    except (FileNotFoundError, zipfile.BadZipFile) as error:
        raise MetaDeltaError(f"The submission {archive} is not a folder or a whole zip.") from error


def _code_folder(folder: Path, submission: Path) -> Path:
    """Zipping a folder, instead of its contents, wraps the code in that folder."""
    found = list(folder.glob("model.py")) or list(folder.glob("*/model.py"))
    if len(found) != 1:
        raise MetaDeltaError(f"The submission {submission} needs a model.py at its top level.")
    return found[0].parent.resolve()
