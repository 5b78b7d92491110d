"""Linux's control groups, through which containers limit memory and processor time."""

from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIPS = Path("/proc/self/cgroup")


@cache
def groups_with(file: str, controller: str = "") -> tuple[Path, ...]:
    """The folders that hold `file`, among this process's group and the groups above it.

    Version 1 has a hierarchy for each controller. Version 2 has only one, which has no name.
    """
    groups = {Path()}
    with suppress(OSError):
        for line in MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                groups |= {own, *own.parents}
    folders = []
    for folder in (ROOT / controller / group for group in groups):
        with suppress(OSError):
            (folder / file).stat()
            folders.append(folder)
    return tuple(folders)
