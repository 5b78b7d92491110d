"""Looking after a model: finding wrong labels, and choosing what to label."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import typer

from metadelta.classifier.examples import Examples
from metadelta.classifier.model import Model
from metadelta.classifier.review import review
from metadelta.classifier.suggesting import suggest
from metadelta.config import DecoderConfig, View, WorkerConfig
from metadelta.data.datasets import Dataset
from metadelta.decoders import build_inductive_decoder
from metadelta.encoders import build_encoder
from metadelta.features import Features
from metadelta.harness.ingestion.job import draw_protocol_tasks
from metadelta.learner import Learner, Member

from .calibration import embedded
from .common import head_of
from .tables import publish

WAYS, SHOTS, SWAPPED, TOP = 10, 5, 5, 7  # 10% of the labels, and 15% rounded down.
POOL, LABELS = 24, 40  # Unlabelled images a class, and the labels to spend on them.

_WORKER = WorkerConfig("strokes")
# The features are given, so this learner only says that they are of images.
_LEARNER = Learner.fused(
    {"": Member(_WORKER, build_encoder(_WORKER), (View(32),))}, DecoderConfig()
)


def main(
    data: Path, preset: str = "default", draws: int = 20, cache: Path | None = None, seed: int = 93
) -> None:
    """`draws` of ten classes from each test set."""
    datasets, _ = draw_protocol_tasks(data, "cross-domain", 1, seed)
    random, found, errors = np.random.default_rng(seed), {}, {}
    for dataset in datasets:
        features, name = embedded(dataset, preset, cache), dataset.name
        groups = [_ten_classes(dataset, random) for _ in range(draws)]
        found[name] = [_swapped_labels_found(features, rows, random) for rows in groups]
        errors[name] = [_errors_after_labelling(features, rows, random) for rows in groups]

    header = ["Data set", "Swapped labels in the top 15%", "By held-out confidence alone"]
    table = [[name, *(f"{100 * x:.1f}" for x in means)] for name, means in _means(found)]
    publish("review", [header, *table])
    header = ["Data set", "Errors %, random", "Suggested, 10 at a time", "Fewer by %"]
    table = [
        [
            name,
            *(f"{100 * x:.1f}" for x in (chance, tens, 1 - tens / chance, once, 1 - once / chance)),
        ]
        for name, (chance, tens, once) in _means(errors)
    ]
    publish("suggest", [[*header, "Suggested, 40 at once", "Fewer by %"], *table])


def _means(results: dict[str, list[list[float]]]) -> Iterator[tuple[str, np.ndarray]]:
    yield from ((name, np.mean(rows, axis=0)) for name, rows in results.items() if rows)
    yield "All", np.mean([row for rows in results.values() for row in rows], axis=0)


def _ten_classes(dataset: Dataset, random: np.random.Generator) -> np.ndarray:
    """Shuffled rows, of shape (classes, images)."""
    classes = random.choice(len(dataset.rows_by_class), WAYS, replace=False)
    rows = [random.permutation(dataset.rows_by_class[c]) for c in classes]
    return np.stack([own[: min(map(len, rows))] for own in rows])


def _model(features: Features, labels: np.ndarray) -> Model:
    names, targets = [str(row) for row in range(len(labels))], torch.from_numpy(labels)
    examples = Examples(features, targets, names, names, torch.zeros(len(names), dtype=torch.bool))
    return Model(_LEARNER, 32, np.arange(WAYS), examples, head_of(features, targets), None)


def _swapped_labels_found(
    features: Features, rows: np.ndarray, random: np.random.Generator
) -> list[float]:
    labels = np.zeros(0, int)
    while len(set(labels)) < WAYS:  # No class may lose all its images.
        labels = np.arange(WAYS).repeat(SHOTS)
        wrong = random.choice(len(labels), SWAPPED, replace=False)
        labels[wrong] = (labels[wrong] + random.integers(1, WAYS, SWAPPED)) % WAYS
    model = _model(features[rows[:, :SHOTS].ravel()], labels)
    ranking = [int(example.image) for example in review(model).examples]
    own = model.head.probabilities(model.head.held_out.scores)[np.arange(len(labels)), labels]
    return [float(np.isin(wrong, order[:TOP]).mean()) for order in (ranking, own.argsort())]


def _errors_after_labelling(
    features: Features, rows: np.ndarray, random: np.random.Generator
) -> list[float]:
    """From one image a class. The errors are on images that were never on offer."""
    truth = np.zeros(len(features), int)
    truth[rows] = np.arange(WAYS)[:, None]
    pool, test = random.permutation(rows[:, 1 : 1 + POOL].ravel()), rows[:, 1 + POOL :].ravel()

    def error(shown: np.ndarray) -> float:
        decoder = build_inductive_decoder(_LEARNER.decoder)
        scores = decoder.fit(features[shown], torch.from_numpy(truth[shown])).scores(features[test])
        return float((scores.argmax(1).numpy() != truth[test]).mean())

    def suggested(step: int) -> np.ndarray:
        shown = rows[:, 0]
        for _ in range(LABELS // step):
            chosen = suggest(_model(features[shown], truth[shown]), features[pool], step)
            shown = np.concatenate([shown, pool[chosen]])
        return shown

    at_random = np.concatenate([rows[:, 0], pool[:LABELS]])
    return [error(at_random), error(suggested(10)), error(suggested(LABELS))]


if __name__ == "__main__":
    typer.run(main)
