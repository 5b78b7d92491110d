"""Reading with clear errors, and writing that never leaves half a file or loses an old one."""

import errno
import hashlib
import json
import os
import secrets
import stat
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from ..errors import MetaDeltaError

MAX_JSON_DEPTH = 100


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise MetaDeltaError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise MetaDeltaError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(read_text(path), path)


def parse_json(text: str, source: Path) -> dict[str, Any]:
    """Return the JSON object in `text`. Errors name `source`."""
    too_deep = MetaDeltaError(f"{source} is nested more than {MAX_JSON_DEPTH} deep. Flatten it.")
    try:
        content = json.loads(text)
    except ValueError as error:
        raise MetaDeltaError(f"{source} is not valid JSON: {error}.") from error
    except RecursionError:
        raise too_deep from None
    if not isinstance(content, dict):
        raise MetaDeltaError(f"{source} must hold a JSON object, in curly brackets.")
    level: list[Any] = [content]
    for _ in range(MAX_JSON_DEPTH):
        values = (v for part in level for v in (part.values() if isinstance(part, dict) else part))
        level = [value for value in values if isinstance(value, dict | list)]
    if level:
        raise too_deep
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
    """Accept every format version from 1 to `newest`."""
    if (version := manifest.get("format_version")) not in range(1, newest + 1):
        raise MetaDeltaError(
            f"{source} has format version {version}, and this MetaDelta reads up to {newest}. "
            "Upgrade MetaDelta."
        )


@contextmanager
def atomic(path: Path, locked: bool = False) -> Iterator[Path]:
    """Yield an empty scratch file that takes the place of `path` once it is written in full.

    A replaced file keeps its permissions. A symbolic link stays, and its target is replaced.
    A caller that has `locked` the path always gets the same scratch file, so one that a killed
    process left is cleared away.
    """
    _require_regular(path)
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    number = zlib.crc32(os.fsencode(target.name)) if locked else secrets.randbits(64)
    # The name is shortened so that the additions fit in the file system's limit.
    scratch = target.with_name(f".{target.name[:50]}.{number}.part")
    try:
        scratch.unlink(missing_ok=True)
        scratch.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield scratch
        if target.exists():
            _copy_permissions(target, scratch)
        scratch.replace(target)
    except OSError as error:
        if is_disk_full(error):
            raise MetaDeltaError(
                f"Cannot write {path}: {error.strerror}. Free some space."
            ) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    old = source.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):  # Members may set the group, and only root may set the owner.
            os.chown(destination, -1, old.st_gid)
            os.chown(destination, old.st_uid, -1)
    mode = stat.S_IMODE(old.st_mode)
    if destination.stat().st_gid != old.st_gid:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # Another group gets what anyone had.
    with suppress(PermissionError):  # FAT file systems have no modes.
        destination.chmod(mode)


def _require_regular(path: Path) -> None:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or a pipe"
        raise MetaDeltaError(f"{path} is {kind}. Give the name of a file.")


def remove_scratch_files(folder: Path) -> None:
    """Remove the files that `atomic` was writing when its process was killed."""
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
    _require_regular(path)
    if path.exists() and not overwrite:
        raise MetaDeltaError(f"{path} exists. Choose another name, or add --overwrite.")
    folder = Path(os.path.realpath(path)).parent
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise MetaDeltaError(f"{folder} cannot be written to. Choose another folder.")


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
