"""`metadelta data`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from ..errors import MetaDeltaError
from . import options

data = Typer(help="Check, convert and download data.", no_args_is_help=True)

Out = Annotated[Path, Option(help="A new or empty folder.")]
SplitSeed = Annotated[int, Option(help="Seeds the split.", min=0, max=2**32 - 1)]


class SplitBy(str, Enum):
    classes = "class"
    datasets = "dataset"


@data.command()
def check(folder: Path, protocol: options.Protocol = None) -> None:
    """Say what a data folder holds, and all that is wrong with it."""
    from ..config import load_config
    from ..data.check import check_data
    from .tables import print_table

    findings = check_data(folder, load_config(protocol=protocol).protocol)
    rows = [["Data set", "Split", "Classes", "Images", "Smallest class"]]
    for split, dataset in findings.datasets:
        counts = len(dataset.class_names), len(dataset.files), min(map(len, dataset.rows_by_class))
        rows.append([dataset.name, split, *map(str, counts)])
    print_table(rows)
    for kind, messages in (("Warning", findings.warnings), ("Problem", findings.problems)):
        for message in messages:
            print(f"{kind}: {message}")
    if findings.problems:
        raise Exit(1)
    print("The data is ready to run.")


@data.command()
def convert(
    sources: Annotated[
        list[Path],
        Argument(
            help="Folders of labelled images, CSV or JSON tables, .npz archives or TFRecords."
        ),
    ],
    out: Out,
    test: Annotated[
        list[Path] | None, Option(help="A source for meta-testing; the others are then not split.")
    ] = None,
    split: Annotated[
        SplitBy | None,
        Option(case_sensitive=False, show_default="class for one source, else dataset"),
    ] = None,
    test_share: Annotated[float, Option(help="Of the classes or data sets.", min=0, max=1)] = 0.4,
    seed: SplitSeed = 93,
    file_column: Annotated[str, Option(help="Of a CSV; relative to its folder.")] = "file",
    label_column: Annotated[str, Option(help="Of a CSV.")] = "label",
) -> None:
    """Copy labelled images into the challenge layout."""
    from ..data.convert import require_free, split_by_class, split_by_dataset, write_layout
    from ..data.sources import read_source

    require_free(out)
    # The 2021 challenge's data comes with its own split.
    if not test and len(sources) == 1 and (sources[0] / "meta_test").is_dir():
        sources, test = [sources[0] / "meta_train"], [sources[0] / "meta_test"]
    if test and split:
        raise MetaDeltaError("The test sources are given, so there is nothing to --split.")
    columns = file_column, label_column
    given, for_testing = (
        [read_source(path, columns) for path in sources],
        [read_source(path, columns, split="test") for path in test or []],
    )
    if not test:
        by_class = split is SplitBy.classes or (split is None and len(given) == 1)
        given, for_testing = (split_by_class if by_class else split_by_dataset)(
            given, test_share, seed
        )
    write_layout(out, given, for_testing)
    print(f"Wrote {len(given)} meta-train and {len(for_testing)} meta-test data sets to {out}")


@data.command()
def download(
    name: Annotated[str, Argument(help="meta-album, omniglot, mnist or cifar100.")],
    out: Out,
    seed: SplitSeed = 93,
) -> None:
    """Download public data, in the challenge layout."""
    from ..data import downloads

    downloads.download(name, out, seed)
    print(f"Wrote {name} to {out}")


@data.command()
def weights(preset: options.Preset = None, config: options.ConfigFile = None) -> None:
    """Download a preset's pretrained weights now, for runs with no network."""
    from ..config import load_config
    from ..encoders import build_encoder

    settings = load_config(preset, config)
    for worker in (*settings.workers.values(), *settings.challengers.values()):
        if worker.pretrained:
            build_encoder(worker)
            print(worker.encoder)
