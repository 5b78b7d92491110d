"""Reading with clear errors, and writing that never leaves half a file or loses an old one."""

import errno
import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from ..errors import MetaDeltaError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise MetaDeltaError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise MetaDeltaError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise MetaDeltaError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise MetaDeltaError(f"{path} must hold a JSON object, in curly brackets.")
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise MetaDeltaError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise MetaDeltaError(f"{path} must hold 'key: value' lines.")
    return content


def content_digest(paths: Iterable[Path]) -> str:
    """A SHA-256 of what these files hold, in this order. Their names and dates do not count."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
            digest.update(file.tell().to_bytes(8, "little"))
    return digest.hexdigest()


def require_version(manifest: dict[str, Any], newest: int, source: Path) -> None:
    if (version := manifest.get("format_version")) != newest:
        raise MetaDeltaError(
            f"{source} has format version {version}, and this MetaDelta reads {newest}. "
            "Upgrade MetaDelta."
        )


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once it is written in full."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if is_disk_full(error):
            raise MetaDeltaError(
                f"Cannot write {path}: {error.strerror}. Free some space."
            ) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch_files(folder: Path) -> None:
    """Those that `atomic` was writing when its process was killed."""
    for scratch in folder.rglob(".*.[0-9]*.part"):
        scratch.unlink(missing_ok=True)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def require_new(path: Path, overwrite: bool) -> None:
    """Check, before any long work, that a file may be written here."""
    if path.is_dir():
        raise MetaDeltaError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise MetaDeltaError(f"{path} exists. Choose another name, or add --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise MetaDeltaError(f"{path.parent} cannot be written to. Choose another folder.")


def dated_name(path: Path) -> Path:
    """A free name beside `path`, with the date and time added."""
    dated = f"{path.name}_{time.strftime('%y-%m-%d-%H-%M-%S')}"
    names = (path.with_name(f"{dated}-{n}" if n else dated) for n in count())
    return next(name for name in names if not name.exists())


def saved_learner(folder: Path) -> Path:
    """Accept the learner's own folder, or that of the run or the ingestion that saved it."""
    for candidate in (folder, folder / "model", folder / "ingestion" / "model"):
        if (candidate / "learner.json").is_file():
            return candidate.resolve()
    raise MetaDeltaError(f"{folder} holds no saved learner. A run saves one in ingestion/model.")
