"""Splitting sources into meta-train and meta-test, and writing them in the challenge layout."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import MetaDeltaError
from .datasets import TEST_SHARE, split_classes
from .layout import write_dataset, write_splits
from .sources import Source

Splits = tuple[list[Source], list[Source]]


def split_by_class(sources: Sequence[Source], share: float = TEST_SHARE, seed: int = 0) -> Splits:
    train, test = [], []
    for source in sources:
        for_training, for_testing = split_classes(source.examples, share, seed)
        train += [Source(f"{source.name}_train", for_training)] * bool(for_training)
        test.append(Source(f"{source.name}_test", for_testing))
    return train, test


def split_by_dataset(sources: Sequence[Source], share: float = TEST_SHARE, seed: int = 0) -> Splits:
    ordered = sorted(sources, key=lambda source: source.name)
    shuffled = [ordered[i] for i in np.random.RandomState(seed).permutation(len(ordered))]
    count = max(1, round(share * len(sources)))
    return shuffled[count:], shuffled[:count]


def require_free(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise MetaDeltaError(f"{out} is not an empty folder. Choose another --out.")


def write_layout(out: Path, train: Sequence[Source], test: Sequence[Source]) -> None:
    """`out` appears whole or not at all."""
    require_free(out)
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    sources = _distinctly_named([*train, *test])
    names = [source.name for source in sources]
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        root = Path(scratch, "data")
        for source in sources:
            write_dataset(root / source.name, source.examples)
        write_splits(root, names[: len(train)], names[len(train) :])
        if out.exists():
            out.rmdir()
        root.rename(out)


def _distinctly_named(sources: Sequence[Source]) -> list[Source]:
    taken, named = {"info"}, []
    for source in sources:
        name, copies = source.name, 1
        while name.casefold() in taken:
            copies += 1
            name = f"{source.name}_{copies}"
        taken.add(name.casefold())
        named.append(replace(source, name=name))
    return named
