"""Finding everything that is wrong with a data folder, in one go."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import MetaDeltaError, listing
from .datasets import SPLITS, SPLITS_FILE, Dataset, read_dataset, read_split, split_names
from .io.images import read_image
from .io.parallel import decode_all
from .protocols import PROTOCOLS
from .tasks import require_room

_THUMBNAIL = 32


@dataclass
class Findings:
    datasets: list[tuple[str, Dataset]] = field(default_factory=list)  # Each follows its split.
    problems: list[str] = field(default_factory=list)  # These stop a run.
    warnings: list[str] = field(default_factory=list)  # These distort its score.

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except MetaDeltaError as error:
            self.problems.append(str(error))


def check_data(root: Path, protocol: str) -> Findings:
    findings = Findings()
    for split in SPLITS:
        if (root / SPLITS_FILE).is_file():
            for name in split_names(root, split):
                with findings.noted():
                    findings.datasets.append((split, read_dataset(root / name)))
        else:
            findings.datasets += [(split, dataset) for dataset in read_split(root, split)]
    files_by_picture = defaultdict(list)
    for split, dataset in findings.datasets:
        if split == "meta-test":
            with findings.noted():
                require_room(dataset, PROTOCOLS[protocol].shape, exact=True)
        with findings.noted():
            for file, digest in zip(dataset.files, decode_all(_digest, dataset.files), strict=True):
                files_by_picture[digest].append(str(file))
    if copies := [" = ".join(files[:3]) for files in files_by_picture.values() if len(files) > 1]:
        findings.warnings.append(f"Some images are copies of one another:{listing(copies)}")
    return findings


def _digest(file: Path) -> bytes:
    return hashlib.sha256(read_image(file, _THUMBNAIL).data).digest()
