"""Seven convolutional networks from scratch on CIFAR-100, by `metadelta pretrain`."""

import subprocess
import sys
from pathlib import Path

import typer

from metadelta.harness.scoring.charts import training_curves
from metadelta.learner.pretraining import CURVE
from metadelta.learner.storage import MANIFEST
from metadelta.system.files import read_json, write_text

from .tables import publish

# Top-1 and top-5 after 200 epochs on all 50,000 images.
PUBLISHED = {
    "lenet5": (53.1, 78.2),
    "alexnet": (55.4, 79.1),
    "vgg16": (71.2, 89.0),
    "vgg19": (70.1, 87.7),
    "googlenet": (72.7, 91.5),
    "resnet18": (64.2, 86.6),
    "resnet34": (62.9, 85.5),
}


def main(
    train: Path, test: Path, out: Path, recipe: str = "one_cycle", time_budget: float | None = None
) -> None:
    """With `--recipe article` and no budget, this is the article's table. It can be run again."""
    curves = {}
    for model in PUBLISHED:
        if not (out / model / MANIFEST).exists():
            arguments = [train, "--validation", test, "--model", model, "--out", out / model]
            arguments += ["--recipe", recipe, "--resume"]
            arguments += ["--time-budget", time_budget] if time_budget else []
            command = [sys.executable, "-m", "metadelta", "pretrain", *map(str, arguments)]
            subprocess.run(command, check=True, stdout=sys.stderr)
        curves[model] = read_json(out / model / CURVE)["curve"]
    table = [["Network", "Epochs", "Top-1", "Top-5", "Published top-1", "Published top-5"]]
    for model, (*_, last) in curves.items():
        figures = last["epochs"], 100 * last["top1"], 100 * last["top5"], *PUBLISHED[model]
        table.append([model, *(f"{figure:.1f}" for figure in figures)])
    publish("networks", table)
    write_text(out / "curves.svg", training_curves(curves))


if __name__ == "__main__":
    typer.run(main)
