"""Whether the classifier's estimate of itself holds on images that it has not seen."""

from pathlib import Path

import numpy as np
import torch
import typer
from torch import Tensor

from metadelta import FewShotClassifier
from metadelta.classifier.evaluation import Evaluation
from metadelta.data.datasets import Dataset, read_dataset
from metadelta.features import Features

from .common import head_of
from .tables import publish

SHOTS, WAYS, QUERIES = (2, 3, 5, 10), (2, 3, 5, 8, 10), 20
HEADER = [
    "Shots",
    "Held-out accuracy %",
    "Estimate minus held-out",
    "Calibration error",
    "Right at 0.9 or more %",
    "Known rejected %",
]


def main(
    sets: list[Path],
    preset: str = "default",
    draws: int = 4,
    cache: Path | None = None,
    seed: int = 93,
) -> None:
    """`draws` tasks for each data set and number of ways. `cache` keeps the sets' features."""
    datasets = [(embedded(d, preset, cache), np.asarray(d.labels)) for d in map(read_dataset, sets)]
    table, random = [HEADER], np.random.default_rng(seed)
    for shots in SHOTS:
        tasks = [
            _task(features, labels, ways, shots, preset, random)
            for features, labels in datasets
            for ways in WAYS * draws
        ]
        held_out, estimate, rejected = 100 * np.mean([shares for shares, _ in tasks], axis=0)
        columns = zip(*(rows for _, rows in tasks), strict=True)
        truth, predicted, confidence = map(np.concatenate, columns)
        outcome = Evaluation(truth, predicted, confidence)
        table.append(
            [
                str(shots),
                f"{held_out:.1f}",
                f"{estimate - held_out:+.1f}",
                f"{outcome.calibration_error():.3f}",
                f"{100 * outcome.by_threshold()[0.9][1]:.1f}",
                f"{rejected:.1f}",
            ]
        )
    publish("calibration", table)


def embedded(dataset: Dataset, preset: str, cache: Path | None) -> Features:
    """A model keeps its examples' features, so one fit embeds every image of a set once."""
    file = cache and cache / f"{preset}_{dataset.name}.pt"
    if file and file.exists():
        saved = torch.load(file)
        return Features(tuple(saved["blocks"]), tuple(saved["weights"]))
    features = FewShotClassifier(preset).fit(dataset.files, dataset.labels).model_.examples.features
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(vars(features), file)
    return features


def _task(
    features: Features,
    labels: np.ndarray,
    ways: int,
    shots: int,
    preset: str,
    random: np.random.Generator,
) -> tuple[list[float], list[Tensor]]:
    """Return the accuracy, its estimate and the share rejected, and then the answers."""
    classes = random.choice(np.unique(labels), ways, replace=False)
    rows = np.stack(
        [
            random.choice(np.flatnonzero(labels == c), shots + QUERIES, replace=False)
            for c in classes
        ]
    )
    shown, truth = (torch.arange(ways).repeat_interleave(n) for n in (shots, QUERIES))
    head = head_of(features[rows[:, :shots].ravel()], shown, preset)
    scores, familiarity = head.judge(features[rows[:, shots:].ravel()])
    confidence, predicted = head.probabilities(scores).max(1)
    outcomes = (
        predicted == truth,
        head.held_out.scores.argmax(1) == shown,
        familiarity < head.calibration.unknown_below,
    )
    return [float(each.double().mean()) for each in outcomes], [truth, predicted, confidence]


if __name__ == "__main__":
    typer.run(main)
