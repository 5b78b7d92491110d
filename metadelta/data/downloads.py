"""Public data sets, through the libraries that distribute them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import MetaDeltaError
from .convert import Splits, require_free, split_by_class, write_layout
from .sources import Source, read_source

# The Micro size, by OpenML id. Sets 0 and 1 are for meta-training, set 2 for meta-testing.
META_ALBUM = {
    "meta-train": {
        "BCT": 44237, "PLK": 44238, "FLW": 44239, "SPT": 44240, "BRD": 44241,
        "PLT_VIL": 44242, "MD_MIX": 44243, "TEX": 44244, "CRS": 44245, "RESISC": 44246,
        "ACT_40": 44247, "INS_2": 44248, "PLT_NET": 44249, "TEX_DTD": 44250, "APL": 44251,
        "MD_5_BIS": 44252, "PNU": 44312, "DOG": 44313, "MED_LF": 44314, "RSICB": 44315,
    },
    "meta-test": {
        "ACT_410": 44271, "FNG": 44272, "PLT_DOC": 44273, "TEX_ALOT": 44274, "AWA": 44275,
        "INS": 44276, "RSD": 44277, "PRT": 44278, "BTS": 44279, "MD_6": 44280,
    },
}  # fmt: skip


def download(name: str, out: Path, seed: int) -> None:
    if name.lower() not in DOWNLOADS:
        raise MetaDeltaError(f"Unknown data set {name!r}. Choose from {', '.join(DOWNLOADS)}.")
    require_free(out)
    with tempfile.TemporaryDirectory(prefix="metadelta-") as scratch:
        with _explained(name):
            splits = DOWNLOADS[name.lower()](scratch, seed)
        write_layout(out, *splits)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except MetaDeltaError:
        raise
    except ImportError as error:
        raise MetaDeltaError(f"Downloading {name} needs MetaDelta's 'data' extra.") from error
    except Exception as error:  # Each library and HTTP client raises its own kinds.
        raise MetaDeltaError(f"Cannot download {name}: {error}. Check the connection.") from error


def _meta_album(scratch: str, seed: int) -> Splits:
    import openml

    def fetch(name: str, number: int) -> Source:
        dataset = openml.datasets.get_dataset(number, download_data=True, download_all_files=True)
        folder = Path(dataset.parquet_file or dataset.data_file or "").parent
        found = sorted(path for path in folder.rglob("info.json") if "__MACOSX" not in path.parts)
        if not found:  # Without its file server, the client falls back on a table with no images.
            raise MetaDeltaError(
                f"OpenML gave no images for {name} (id {number}). Check the connection, remove "
                f"{folder}, and try again."
            )
        return Source(name, read_source(found[0].parent).examples)

    train, test = ([fetch(*entry) for entry in sets.items()] for sets in META_ALBUM.values())
    return train, test


def _omniglot(scratch: str, seed: int) -> Splits:
    """The background alphabets are for meta-training."""
    from torchvision.datasets import Omniglot

    def fetch(name: str, background: bool) -> Source:
        dataset = Omniglot(scratch, background, download=True)
        files = sorted(Path(dataset.target_folder).glob("*/*/*.png"))
        return Source(name, [(file, "/".join(file.parts[-3:-1])) for file in files])

    return [fetch("omniglot_background", True)], [fetch("omniglot_evaluation", False)]


def _mnist(scratch: str, seed: int) -> Splits:
    """The 10,000 test images; digits 0 to 4 are for meta-training."""
    from torchvision.datasets import MNIST

    dataset = MNIST(scratch, train=False, download=True)
    examples = list(zip(dataset.data.numpy(), map(str, dataset.targets.tolist()), strict=True))
    low, high = ([e for e in examples if (e[1] < "5") == wanted] for wanted in (True, False))
    return [Source("mnist_train", low)], [Source("mnist_test", high)]


def _cifar100(scratch: str, seed: int) -> Splits:
    """The 10,000 test images, in a random 60 and 40 classes."""
    from torchvision.datasets import CIFAR100

    dataset = CIFAR100(scratch, train=False, download=True)
    labels = [dataset.classes[target] for target in dataset.targets]
    return split_by_class(
        [Source("cifar100", list(zip(dataset.data, labels, strict=True)))], seed=seed
    )


DOWNLOADS = {
    "meta-album": _meta_album,
    "omniglot": _omniglot,
    "mnist": _mnist,
    "cifar100": _cifar100,
}
