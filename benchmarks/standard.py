"""The usual protocol on EuroSAT, ISIC, CIFAR-FS and FC100: 5-way, 1 and 5 shots, 600 tasks."""

from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from metadelta import benchmark
from metadelta.classifier.inputs import labelled
from metadelta.cli.counting import counting

from .tables import publish

# The test classes of two splits of CIFAR-100, by Bertinetto et al. and by Oreshkin et al.
CIFAR_SPLITS = {
    "CIFAR-FS": "baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose "
    "snail sweet_pepper table telephone wardrobe whale woman worm",
    "FC100": "beaver dolphin otter seal whale bee beetle butterfly caterpillar cockroach fox "
    "porcupine possum raccoon skunk baby boy girl man woman",
}
# 1 and 5 shots, from images alone: ReCIT, and for CIFAR-FS, P>M>F with ViT-B.
PUBLISHED = {"EuroSAT": "75.2, 91.6", "ISIC": "38.5, 54.9", "CIFAR-FS": "92.3, 96.7"}


def main(
    eurosat: Annotated[Path | None, typer.Option(help="Class folders.")] = None,
    isic: Annotated[Path | None, typer.Option(help="Class folders.")] = None,
    cifar: Annotated[
        Path | None, typer.Option(help="CIFAR-100: class folders, or a .npz with class_names.")
    ] = None,
    preset: Annotated[list[str] | None, typer.Option(help="Repeat it for more rows.")] = None,
    baselines: Annotated[bool, typer.Option(help="Print each set's baselines too.")] = False,
) -> None:
    """Print MetaDelta's accuracies beside the best published ones."""
    folders = {"EuroSAT": eurosat, "ISIC": isic}
    sets = {name: labelled(path, None, 2, "test") for name, path in folders.items() if path}
    if cifar:
        pictures, labels = labelled(cifar, None, 2, "test")
        for name, classes in CIFAR_SPLITS.items():
            if missing := set(classes.split()) - set(labels):
                raise typer.BadParameter(f"{cifar} has no class {min(missing)}.")
            rows = np.flatnonzero(np.isin(labels, classes.split()))
            sets[name] = [pictures[row] for row in rows], labels[rows]
    if not sets:
        raise typer.BadParameter("Give at least one of --eurosat, --isic and --cifar.")

    table = [["Set", "Preset", "Images", "Best published", "Inductive", "Transductive"]]
    for name, each in product(sets, preset or ["default"]):
        pictures, labels = sets[name]
        methods = None if baselines else "metadelta"
        result = benchmark(pictures, labels, preset=each, methods=methods, progress=counting)
        if baselines:
            print(f"{name}, {each}\n\n{result}\n", flush=True)
        ours = [row for row in result.rows if row.method == "metadelta"]
        cells = [
            ", ".join(f"{r.accuracy:.1f} ± {r.interval:.1f}" for r in ours if r.setting == setting)
            for setting in ("inductive", "transductive")
        ]
        table.append([name, each, str(len(labels)), PUBLISHED.get(name, ""), *cells])
    publish("standard", table)


if __name__ == "__main__":
    typer.run(main)
