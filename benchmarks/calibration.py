"""Whether the classifier's estimate of itself holds on images that it has not seen."""

from pathlib import Path

import numpy as np
import torch
import typer
from torch import Tensor

from metadelta import FewShotClassifier
from metadelta.classifier.evaluation import Evaluation
from metadelta.cli.tables import print_table
from metadelta.data.datasets import read_dataset
from metadelta.features import Features

from .common import head_of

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
    embedded = [_embedded(folder, preset, cache) for folder in sets]
    table, random = [HEADER], np.random.default_rng(seed)
    for shots in SHOTS:
        tasks = [
            _task(features, labels, ways, shots, random)
            for features, labels in embedded
            for ways in WAYS * draws
        ]
        held_out, estimate, rejected = 100 * np.mean([shares for shares, _ in tasks], axis=0)
        outcome = Evaluation(*map(np.concatenate, zip(*(rows for _, rows in tasks), strict=True)))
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
    print_table(table, "markdown")


def _embedded(folder: Path, preset: str, cache: Path | None) -> tuple[Features, np.ndarray]:
    file = cache and cache / f"{preset}_{folder.name}.pt"
    if file and file.exists():
        saved = torch.load(file)
        features = Features(tuple(saved["blocks"]), tuple(saved["weights"]))
        return features, np.asarray(saved["labels"])
    dataset = read_dataset(folder)
    examples = FewShotClassifier(preset).fit(dataset.files, dataset.labels).model_.examples
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(vars(examples.features) | {"labels": examples.labels.tolist()}, file)
    return examples.features, examples.labels.numpy()


def _task(
    features: Features, labels: np.ndarray, ways: int, shots: int, random: np.random.Generator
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
    head = head_of(features[rows[:, :shots].ravel()], shown)
    scores = head.scores(features[rows[:, shots:].ravel()])
    confidence, predicted = head.probabilities(scores).max(1)
    outcomes = (
        predicted == truth,
        head.held_out.argmax(1) == shown,
        scores.amax(1) < head.calibration.unknown_below,
    )
    return [float(each.double().mean()) for each in outcomes], [truth, predicted, confidence]


if __name__ == "__main__":
    typer.run(main)
