"""MNIST from one image a digit: the article's ladder, and our own best."""

import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import typer
from matplotlib.figure import Figure
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from metadelta import FewShotClassifier
from metadelta.config import WorkerConfig, load_config

from .common import save_plot
from .tables import publish

app = typer.Typer(help=__doc__)

ARTICLE_DRAWS = [
    [48895, 18148, 29906, 36432, 8333, 376, 48749, 5535, 41064, 28665],
    [18022, 20875, 42568, 42201, 2190, 13058, 401, 33107, 30116, 11990],
    [29985, 35508, 23460, 10518, 12306, 4845, 12452, 954, 24404, 32100],
]
PUBLISHED = {
    "Logistic regression": 42.8,
    "LeNet": 42.9,
    "+ augmentation": 54.7,
    "+ GAN, ratio 0.1": 57.4,
    "+ ResNet-18, ratio 0.1": 67.9,
}
RATIOS = (0.1, 0.3, 1.0)
DIGITS = np.arange(10)


@app.command()
def ladder(mnist: Path, plot: Path | None = None) -> None:
    """Each step of the article, on its three draws and all the test images."""
    data = dict(np.load(mnist))
    table, means = [["Step", "Draw 1", "Draw 2", "Draw 3", "Mean", "Published"]], {}
    with tempfile.TemporaryDirectory() as scratch:
        for step, model in _steps(Path(scratch)):
            scores = [
                100 * model.fit(data["x_train"][rows], DIGITS).score(data["x_test"], data["y_test"])
                for rows in ARTICLE_DRAWS
            ]
            means[step] = np.mean(scores)
            table.append(
                [step, *(f"{s:.1f}" for s in [*scores, means[step]]), str(PUBLISHED.get(step, ""))]
            )
    publish("ladder", table)
    if plot:
        figure = Figure(figsize=(7, 3.6), layout="constrained")
        axes = figure.add_subplot(xlabel="Accuracy (%)")
        axes.barh(list(means), list(means.values()), label="Ours")
        axes.plot(list(PUBLISHED.values()), list(PUBLISHED), "ko", label="Published")
        axes.invert_yaxis()
        axes.legend()
        save_plot(figure, plot)


def _steps(folder: Path) -> Iterator[tuple[str, FewShotClassifier]]:
    flatten = FunctionTransformer(lambda images: images.reshape(len(images), -1) / 255)
    for name, model in {
        "Logistic regression": LogisticRegression(),
        "SVM": SVC(),
        "1-NN": KNeighborsClassifier(1),
        "Random forest": RandomForestClassifier(random_state=0),
        "Boosted trees": GradientBoostingClassifier(random_state=0),
    }.items():
        yield name, make_pipeline(flatten, model)

    config = load_config("ten_samples")
    last_rung = replace(config.workers["resnet"].adaptation, steps=500, learning_rate=1e-3)

    def lenet(**changes: Any) -> FewShotClassifier:
        worker = WorkerConfig("lenet5_32px", False, adaptation=replace(last_rung, **changes))
        replace(config, workers={"lenet": worker}).save(folder / "lenet.yaml")
        return FewShotClassifier(config=folder / "lenet.yaml")

    yield "LeNet", lenet(grown=0, generated=0, augmentation=None)
    yield "+ augmentation", lenet(generated=0)
    for ratio in RATIOS:
        yield f"+ GAN, ratio {ratio:g}", lenet(generated=ratio)
    yield "+ ResNet-18, ratio 0.1", FewShotClassifier("ten_samples")


@app.command()
def best(
    mnist: Path,
    preset: str = "default",
    budget: float = 300,
    unlabelled: int = 5000,
    fresh: int = 10,
) -> None:
    """`FewShotClassifier` with a time budget, on the article's draws and on fresh ones."""
    data = dict(np.load(mnist))
    x, y, random = data["x_train"], data["y_train"], np.random.default_rng(0)
    draws = {f"Article {n}": rows for n, rows in enumerate(ARTICLE_DRAWS, start=1)}
    for number in range(1, fresh + 1):
        draws[f"Fresh {number}"] = [random.choice(np.flatnonzero(y == d)) for d in DIGITS]
    table = [["Draw", f"With {unlabelled} unlabelled", "Seconds", "Alone", "Seconds"]]
    for name, rows in draws.items():
        table.append([name])
        for extra in (x[:unlabelled], None):
            start = time.perf_counter()
            model = FewShotClassifier(preset, budget).fit(x[rows], DIGITS, extra)
            score = model.score(data["x_test"], data["y_test"])
            table[-1] += [f"{100 * score:.1f}", f"{time.perf_counter() - start:.0f}"]
        print(*table[-1], file=sys.stderr, flush=True)
    publish("ten_samples", table)


if __name__ == "__main__":
    app()
