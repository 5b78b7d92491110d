"""The classifier for one's own images: accuracy, calibration, lifelong learning and speed."""

import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import sklearn.datasets
import torch
import typer
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from metadelta import FewShotClassifier
from metadelta.classifier.evaluation import Evaluation
from metadelta.cli.tables import print_table
from metadelta.harness.ingestion.job import draw_protocol_tasks
from metadelta.harness.metrics import mean_and_interval, task_metrics

from .calibration import embedded
from .common import head_of, timed
from .tables import publish

app = typer.Typer(help=__doc__)


@app.command()
def tasks(
    data: Path, preset: str = "default", count: int = 100, cache: Path | None = None, seed: int = 93
) -> None:
    """The challenge's test tasks, an image at a time. The set's other classes are the unknown."""
    datasets, drawn = draw_protocol_tasks(data, "cross-domain", count, seed)
    features = [embedded(dataset, preset, cache) for dataset in datasets]
    scores, areas, outcomes = [], [], []
    for task in drawn:
        dataset, labels = datasets[task.dataset], torch.tensor(task.support_labels)
        head = head_of(features[task.dataset][task.support], labels, preset)
        raw, familiarity = head.judge(features[task.dataset])
        probabilities = head.probabilities(raw).numpy()
        answer = probabilities[task.query]
        scores.append(task_metrics(task.query_labels, answer, task.ways)["normalized_accuracy"])
        outcomes.append([task.query_labels, answer.argmax(1), answer.max(1)])
        if len(strangers := np.flatnonzero(~np.isin(dataset.labels, task.classes))):
            rows = np.concatenate([task.query, strangers])
            known = np.arange(len(rows)) < len(task.query)
            areas.append(
                [roc_auc_score(known, s[rows]) for s in (familiarity, probabilities.max(1))]
            )
    truth, predicted, confidence = map(np.concatenate, zip(*outcomes, strict=True))
    evaluation = Evaluation(truth, predicted, confidence)
    header = ["Tasks", "Normalized accuracy", "Calibration error", "AUROC of the unknown score"]
    figures = [
        str(len(drawn)),
        "{:.1f} ± {:.1f}".format(*(100 * figure for figure in mean_and_interval(scores))),
        f"{evaluation.calibration_error():.3f}",
        *(f"{area:.3f}" for area in np.mean(areas, 0)),
    ]
    publish(f"photos_{preset}", [[*header, "Of the highest probability"], figures])


@app.command()
def vectors(isolet: Path | None = None, draws: int = 20) -> None:
    """Accuracy on tables beside logistic regression. `isolet` is an archive of x and y."""
    names = ("iris", "wine", "digits", "breast_cancer")
    sets = {name: getattr(sklearn.datasets, f"load_{name}")(return_X_y=True) for name in names}
    splits = {
        name: (x, y, list(StratifiedKFold(5, shuffle=True, random_state=0).split(x, y)))
        for name, (x, y) in sets.items()
    }
    if isolet:
        x, y, random = np.load(isolet)["x"], np.load(isolet)["y"], np.random.default_rng(0)
        chosen = [random.choice(np.unique(y), 5, replace=False) for _ in range(draws)]
        rows = [np.stack([random.permutation(np.flatnonzero(y == c)) for c in cs]) for cs in chosen]
        splits["Isolet, 5-way 1-shot"] = x, y, [(r[:, 0], r[:, 1:].ravel()) for r in rows]
    logistic = LogisticRegression(max_iter=5000)
    models = FewShotClassifier(), make_pipeline(StandardScaler(), logistic), logistic
    table = [["Data", "Ours", "Logistic, standardised", "Logistic, raw"]]
    for name, (x, y, cv) in splits.items():
        table.append(
            [name, *(f"{100 * cross_val_score(m, x, y, cv=cv).mean():.1f}" for m in models)]
        )
    publish("vectors", table)


@app.command()
def lifelong(
    train: Path, test: Path, preset: str = "default", image_size: int | None = None
) -> None:
    """CIFAR-100, as archives of x and y: 60 base classes, then eight steps of 5-way 5-shot."""
    (x, y), (test_x, test_y) = ((np.load(path)["x"], np.load(path)["y"]) for path in (train, test))
    model = FewShotClassifier(preset, image_size=image_size).fit(x[y < 60], y[y < 60])
    table, embedded_by = [["Classes", "All", "Base", "New"]], None
    for classes in range(60, 101, 5):
        if classes > 60:
            rows = np.concatenate([np.flatnonzero(y == c)[:5] for c in range(classes - 5, classes)])
            model.add(x[rows], y[rows])
        if model.model_.learner is not embedded_by:  # Unless it learns, embed the test set once.
            embedded_by = model.model_.learner.on(cache_megabytes=4096)
            model.model_ = replace(model.model_, learner=embedded_by)
        seen = test_y[test_y < classes]
        right = model.predict(test_x[test_y < classes]) == seen
        parts = (right, right[seen < 60], right[seen >= 60])
        table.append([str(classes), *(f"{100 * p.mean():.1f}" if len(p) else "" for p in parts)])
    print_table(table, "markdown")


@app.command()
def speed(
    preset: str = "default",
    classes: int = 10,
    side: int = 4000,
    predicted: int = 100,
) -> None:
    """Whole commands, process start included, on made-up JPEG photos, five a class."""
    table = [["Command", "Seconds", "Peak GB"]]
    amounts = {1, predicted, 10 * predicted} - {0}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        counts = {f"train/{c}": 5 for c in range(classes)}
        counts |= {str(n): n for n in amounts}
        _write_photos(root, counts, side)
        commands = ["--help", f"fit train --out model --preset {preset}"]
        commands += [f"predict model {n} --out {n}.csv" for n in sorted(amounts)]
        for command in commands:
            seconds, gigabytes, _ = timed(["-m", "metadelta", *command.split()], root)
            table.append([command, f"{seconds:.2f}", f"{gigabytes:.2f}"])
    publish(f"commands_{preset}", table)


@app.command()
def overhead(
    preset: str = "default", classes: int = 1000, unlabelled: int = 10_000, side: int = 128
) -> None:
    """What a large fit costs beyond its encoders, on made-up JPEG files, five a class."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        _write_photos(root, {f"train/{c}": 5 for c in range(classes)} | {"more": unlabelled}, side)
        start = time.perf_counter()
        model = FewShotClassifier(preset).fit(root / "train", unlabelled=root / "more")
        model.review()
        model.save(root / "model")
        seconds = time.perf_counter() - start
    embedding = sum(model.model_.learner.embedder.seconds.values())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{seconds:.0f} s: {embedding:.0f} s of embedding, and {seconds / embedding - 1:.0%} more"
    )
    print(f"Peak memory: {peak:.2f} GB")


def _write_photos(root: Path, counts: dict[str, int], side: int) -> None:
    random = np.random.default_rng(0)
    for folder, count in counts.items():
        (root / folder).mkdir(parents=True)
        for number in range(count):
            coarse = Image.fromarray(random.integers(256, size=(30, 40, 3), dtype=np.uint8))
            coarse.resize((side, side * 3 // 4), Image.Resampling.BILINEAR).save(
                root / folder / f"{number}.jpg", quality=90
            )


if __name__ == "__main__":
    app()
