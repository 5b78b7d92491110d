"""A model beside its exported file: start-up, rate and memory on many images, and agreement."""

import shutil
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import typer
from PIL import Image

from metadelta import FewShotClassifier
from metadelta.data.datasets import Dataset
from metadelta.data.io.array_chunks import read_arrays
from metadelta.export.running import load_exported
from metadelta.export.writing import export_model
from metadelta.harness.ingestion.job import draw_protocol_tasks

from .common import RECIPES, plot_points, timed
from .tables import publish

app = typer.Typer(help=__doc__)

_WAYS, _SHOTS = 10, 5
_STARTS = 3  # A start-up time is the median of so many.
_ENCODER_SAMPLE = 512  # The encoders' own rate is taken on at most so many images.
_PEER = "The peer's ResNet-50"
_CONTENDERS: dict[str, dict[str, Any]] = {
    _PEER: {"config": RECIPES / "resnet50_prototypes.yaml", "image_size": 128},
    "ConvNeXt-T, prototypes": {"config": RECIPES / "convnext_prototypes.yaml", "image_size": 128},
    "fast": {"preset": "fast"},
    "default": {"preset": "default"},
}
_ROUTES = {
    "Command": ["-m", "metadelta", "predict", "model", "{}"],
    "Python": ["-c", "from metadelta import *; FewShotClassifier.load('model').predict('{}')"],
    "Command, exported file": ["-m", "metadelta", "predict", "model.onnx", "{}"],
}


@app.command()
def speed(data: Path, preset: str = "default", images: int = 10_000) -> None:
    """Whole processes on one photo of 12 megapixels, and on a test set's images, repeated.

    A rate counts the images that a process answers beyond those of one on a tenth as many, so it
    leaves out the start-up. The peaks of the two show whether memory is flat.
    """
    dataset, few = _test_sets(data)[0], images // 10
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        classifier, files = _fitted(dataset, preset=preset)
        classifier.save(root / "model")
        export_model(classifier.model_, root / "model.onnx")
        Image.open(files[0]).convert("RGB").resize((4000, 3000)).save(root / "photo.jpg")
        for count in (few, images):
            (folder := root / str(count)).mkdir()
            for number, file in enumerate(islice(cycle(files), count)):
                shutil.copy(file, folder / f"{number}{file.suffix}")
        own = _encoders_rate(classifier, files[: min(images, _ENCODER_SAMPLE)])
        peaks = [f"Peak GB, {count:,} images" for count in (few, images)]
        table = [["Through", "One photo, s", "Images a second", "Of the encoders'", *peaks]]
        for name, route in _ROUTES.items():
            *starts, small, large = (
                timed([word.format(target) for word in route], root)
                for target in [*["photo.jpg"] * _STARTS, few, images]
            )
            start, rate = median(run[0] for run in starts), (images - few) / (large[0] - small[0])
            cells = [f"{start:.1f}", f"{rate:.1f}", f"{rate / own:.0%}"]
            table.append([name, *cells, f"{small[1]:.2f}", f"{large[1]:.2f}"])
    table.append(["The encoders alone, in torch", "", f"{own:.1f}", "", "", ""])
    publish(f"deployment_{preset}", table)


@app.command()
def agreement(
    data: Path, preset: str = "default", images: int = 350, every: int = 1, int8: bool = False
) -> None:
    """How often the file's label is the model's, on new images of `every` nth test set."""
    table = [["Data set", "Images", "Same label %", "The model's accuracy", "The file's"]]
    with tempfile.TemporaryDirectory() as scratch:
        for dataset in _test_sets(data)[::every]:
            classifier, files = _fitted(dataset, preset=preset)
            export_model(classifier.model_, path := Path(scratch, "model.onnx"), int8)
            exported, files = load_exported(path), files[:images]
            truth = dict(zip(dataset.files, dataset.labels, strict=True))
            chunks = read_arrays(files, exported.input_shape)
            found = np.concatenate([exported.answer(chunk).probabilities for chunk in chunks])
            ours, theirs = classifier.predict(files), exported.classes[found.argmax(1)]
            labels = [truth[file] for file in files]
            shares = [
                f"{100 * x.mean():.1f}" for x in (ours == theirs, ours == labels, theirs == labels)
            ]
            table.append([dataset.name, str(len(files)), *shares])
    publish(f"export_agreement_{preset}{'_int8' if int8 else ''}", table)


@app.command()
def new_images(data: Path, plot: Path, draws: int = 1) -> None:
    """Accuracy and images a second from files, in `draws` of 10-way 5-shot on each test set."""
    outcomes: dict[str, list[tuple[int, int, float]]] = defaultdict(list)
    for dataset, draw in product(_test_sets(data), range(draws)):
        truth = dict(zip(dataset.files, dataset.labels, strict=True))
        for name, settings in _CONTENDERS.items():
            classifier, files = _fitted(dataset, draw, **settings)
            forms = {name: classifier.model_}
            if classifier.model_.head.stages:
                head = replace(classifier.model_.head, stages=())
                forms[f"{name}, no cascade"] = replace(classifier.model_, head=head)
            for form, classifier.model_ in forms.items():
                start = time.perf_counter()
                right = (classifier.predict(files) == [truth[file] for file in files]).sum()
                outcomes[form].append((right, len(files), time.perf_counter() - start))
    totals = {name: np.sum(rows, axis=0) for name, rows in outcomes.items()}
    points = {name: (n / seconds, 100 * right / n) for name, (right, n, seconds) in totals.items()}
    table = [["Classifier", "Accuracy", "New images a second", "Of the peer's"]]
    for name, (rate, accuracy) in points.items():
        table.append([name, f"{accuracy:.1f}", f"{rate:.0f}", f"{rate / points[_PEER][0]:.2f}"])
    publish("new_images", table)
    ours = [name for name in points if name.startswith(("default", "fast"))]
    plot_points(points, ours, ("New images a second", "10-way 5-shot accuracy (%)"), plot)


def _test_sets(data: Path) -> list[Dataset]:
    return list(draw_protocol_tasks(data, "cross-domain", 1, 0)[0])


def _fitted(
    dataset: Dataset, seed: int = 0, **settings: Any
) -> tuple[FewShotClassifier, list[Path]]:
    """A classifier of some of the classes, and their other images in a random order."""
    random = np.random.default_rng(seed)
    chosen = random.permutation(len(dataset.rows_by_class))[:_WAYS]
    classes = [random.permutation(dataset.rows_by_class[number]) for number in chosen]
    support = np.concatenate([rows[:_SHOTS] for rows in classes])
    others = random.permutation(np.concatenate([rows[_SHOTS:] for rows in classes]))
    classifier = FewShotClassifier(**settings)
    classifier.fit([dataset.files[row] for row in support], [dataset.labels[r] for r in support])
    return classifier, [dataset.files[row] for row in others]


def _encoders_rate(classifier: FewShotClassifier, files: list[Path]) -> float:
    """Images a second, counting only the time within the encoders that the cascade calls."""
    seconds = classifier.model_.learner.embedder.seconds
    seconds.clear()
    classifier.predict(files)
    return len(files) / sum(seconds.values())


if __name__ == "__main__":
    app()
