"""What the benchmarks share: whole runs, and scoring on features that are embedded once."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import psutil
import torch
from matplotlib.figure import Figure
from torch import Tensor

from metadelta import FewShotClassifier
from metadelta.classifier.examples import Examples
from metadelta.classifier.head import Head, fit_head
from metadelta.config import DecoderConfig, ProtocolName
from metadelta.data.datasets import Dataset
from metadelta.data.io.images import read_image
from metadelta.data.tasks import TaskRows
from metadelta.decoders import build_decoder
from metadelta.ensemble import Ensemble
from metadelta.features import Features
from metadelta.harness.scoring.comparison import Contender
from metadelta.harness.scoring.results import RESULTS, Results
from metadelta.harness.scoring.scorer import mark
from metadelta.learner import Learner
from metadelta.system.peak_memory import PeakMemory

RECIPES = Path(__file__).with_name("recipes")

Answer = Callable[[TaskRows], np.ndarray]


def run(data: Path, out: Path, *arguments: object) -> Results:
    """Run `metadelta run`, unless `out` holds its results already."""
    if not (out / "scoring" / RESULTS).exists():
        command = [sys.executable, "-m", "metadelta", "run", data, "--out", out, *arguments]
        print(*command[2:], flush=True)
        subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    return Results.load(out / "scoring")


def timed(arguments: Sequence[str], folder: Path) -> tuple[float, float, str]:
    """Run Python. Return its seconds, its processes' peak gigabytes, and its standard error."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(
            [sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=errors
        )
        gauge = PeakMemory(process, sample_seconds=0.05)
        while process.poll() is None:
            gauge.peak()
            time.sleep(0.02)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(arguments)} failed:\n{errors.read()}")
        return time.perf_counter() - start, gauge.peak() / 1e9, errors.read()


def save_plot(figure: Figure, path: Path) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None})


def plot_points(
    points: Mapping[str, tuple[float, float]],
    ours: Collection[str],
    labels: tuple[str, str],
    path: Path,
) -> None:
    """Named points, with a logarithmic x axis. Ours are in colour."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=labels[0], ylabel=labels[1])
    for name, point in points.items():
        colour = "#2563a8" if name in ours else "#7a8494"
        axes.plot(*point, "o", color=colour)
        axes.annotate(name, point, (6, -3), textcoords="offset points", size=8, color=colour)
    axes.margins(x=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    save_plot(figure, path)


def head_of(features: Features, labels: Tensor, preset: str | None = None) -> Head:
    """What `fit` makes of examples with these features. A `preset` adds its cascade."""
    blanks = [""] * len(labels)
    trained_on = torch.zeros(len(labels), dtype=torch.bool)
    examples = Examples(features, labels, blanks, blanks, trained_on)
    return fit_head(examples, learner_of(preset) if preset else Learner.fused({}, DecoderConfig()))


@cache
def learner_of(preset: str) -> Learner:
    images = [np.full((128, 128), shade, np.uint8) for shade in (0, 255)]
    return FewShotClassifier(preset).fit(images, [0, 1]).model_.learner


def pixels(dataset: Dataset, size: int, rows: Sequence[int] | np.ndarray | None = None) -> Tensor:
    files = dataset.files if rows is None else [dataset.files[row] for row in rows]
    return torch.from_numpy(np.stack([read_image(file, size) for file in files]))


def embed_all(
    learner: Learner, datasets: Sequence[Dataset], size: int
) -> list[dict[str, Features]]:
    return [learner.embed(pixels(dataset, size)) for dataset in datasets]


def from_features(
    features: Sequence[dict[str, Features]],
    ensemble: Ensemble,
    decoder: DecoderConfig,
    balanced: bool,
) -> Answer:
    def answer(task: TaskRows) -> np.ndarray:
        support, query = (
            {name: features[task.dataset][name][rows] for name in ensemble.shares}
            for rows in (task.support, task.query)
        )
        labels = torch.as_tensor(task.support_labels)
        return ensemble.predict(build_decoder(decoder), support, labels, query, balanced).numpy()

    return answer


def contender(
    name: str,
    answer: Answer,
    datasets: Sequence[Dataset],
    tasks: Sequence[TaskRows],
    protocol: ProtocolName,
    seed: int,
) -> Contender:
    """Scored outside the harness, so with no figures for time and memory."""
    marked = tuple(mark(datasets[task.dataset].name, task, answer(task)) for task in tasks)
    return Contender(name, runs=[Results(protocol, seed, 0, 0, marked)])
