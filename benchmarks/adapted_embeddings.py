"""The six methods of Adapted Deep Embeddings, and our default, over n classes and k shots."""

import json
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from matplotlib.figure import Figure

from metadelta import FewShotClassifier
from metadelta.data.batches import Batch
from metadelta.data.io.chunks import vector_length
from metadelta.data.sources import read_source
from metadelta.harness.metrics import mean_and_interval
from metadelta.learner import save_learner
from metadelta.learner.pretraining import as_learner
from metadelta.training.pretrain.data import decode
from metadelta.training.pretrain.pretrainer import Pretrainer
from metadelta.training.pretrain.recipes import RECIPES as TRAINING_RECIPES
from metadelta.training.pretrain.recipes import worker_for

from .common import RECIPES, head_of, save_plot
from .tables import publish

app = typer.Typer(help=__doc__)

SIDE = 32
QUERIES = 50  # The most for a class.
SOURCE_IMAGES = 500  # The most for a class.
SOURCE_STEPS = 300  # The most; patience usually ends it sooner.
# The objective on the source classes, and the one on the target's support set.
METHODS = {
    "Baseline": (None, "classes"),
    "WeightAdapt": ("classes", "classes"),
    "HistLoss": ("histogram", None),
    "ProtoNet": ("prototypical", None),
    "AdaptHistLoss": ("histogram", "histogram"),
    "AdaptProtoNet": ("prototypical", "prototypical"),
}
ADAPTED = ["AdaptHistLoss", "AdaptProtoNet"]


@dataclass
class Replication:
    """One draw of n source classes and n target classes, which every method gets."""

    source: Batch
    validation: Batch
    target: list[torch.Tensor]  # Each class's rows, shuffled. Queries are taken from the end.
    seed: int

    def save_encoder(self, objective: str | None, folder: Path) -> None:
        """With no objective it stays untrained."""
        inputs = self.source.images.shape[1] if self.source.images.dim() == 2 else None
        training = replace(
            TRAINING_RECIPES["one_cycle"].training,
            objective=objective or "classes",
            schedule="constant",
            augmentation=None,
            patience=3,
        )
        if not objective:
            training = replace(training, learning_rate=0)
        pretrainer = Pretrainer(
            worker_for("perceptron" if inputs else "lenet5", SIDE, inputs),
            training,
            self.source,
            self.validation,
            (SOURCE_STEPS if objective else 1) * 64 / max(64, len(self.source.labels)),
            math.inf,
            torch.device("cpu"),
            seed=self.seed,
        )
        save_learner(as_learner(pretrainer.worker, pretrainer.run()), folder)


@app.command()
def measure(
    data: Path,
    out: Path,
    ways: Annotated[list[int], typer.Option()],
    shots: Annotated[list[int], typer.Option()],
    replications: int = 10,
    most_classes: int = 100,
) -> None:
    """DATA's first classes are the source and the next as many the target: 0 to 4, then 5 to 9."""
    by_class = defaultdict(list)
    for picture, label in read_source(data, allow_vectors=True).examples:
        by_class[label].append(picture)
    names = sorted(by_class)[: 2 * most_classes]
    half = len(names) // 2
    queries = min(QUERIES, min(map(len, by_class.values())) - max(shots))
    depths = [SOURCE_IMAGES] * half + [2 * (queries + max(shots))] * (len(names) - half)
    examples = [
        (p, name) for name, n in zip(names, depths, strict=True) for p in by_class[name][:n]
    ]
    length = vector_length(examples[0][0])
    pool = decode(examples, names, (length,) if length else (3, SIDE, SIDE), out.parent)

    # A model keeps its examples' features, so one fit embeds every target image once.
    first_target = int((pool.labels < half).sum())
    targets = pool[first_target:]
    default = None if length else FewShotClassifier().fit(targets.images, targets.labels).model_

    accuracies = defaultdict(list)
    for n in ways:
        for replication in _replications(pool, half, n, replications):
            with tempfile.TemporaryDirectory() as scratch:
                for objective in {objective for objective, _ in METHODS.values()}:
                    replication.save_encoder(objective, Path(scratch, str(objective)))
                for k in shots:
                    support = torch.cat([rows[:k] for rows in replication.target])
                    query = torch.cat([rows[-queries:] for rows in replication.target])
                    labels, truth = (torch.arange(n).repeat_interleave(c) for c in (k, queries))
                    for method, model in _models(Path(scratch), with_default=not default):
                        model.fit(pool.images[support], labels)
                        accuracies[n, k, method].append(model.score(pool.images[query], truth))
                    if default:
                        features = default.examples.features
                        head = head_of(features[support - first_target], labels)
                        guesses = head.scores(features[query - first_target]).argmax(1)
                        accuracies[n, k, "default"].append(
                            float((guesses == truth).double().mean())
                        )
    out.write_text(json.dumps([[*key, values] for key, values in accuracies.items()]))


def _replications(pool: Batch, half: int, n: int, count: int) -> Iterator[Replication]:
    for seed in range(count):
        random, classes = np.random.default_rng([n, seed]), int(pool.labels.max()) + 1
        source, target = (
            [
                torch.from_numpy(random.permutation(np.flatnonzero(pool.labels == c)))
                for c in random.choice(choices, n, replace=False)
            ]
            for choices in (np.arange(half), np.arange(half, classes))
        )
        training = [rows[len(rows) // 4 :] for rows in source]
        validation = [rows[: len(rows) // 4] for rows in source]
        shown, held_out = (
            Batch(
                pool.images[torch.cat(p)], torch.repeat_interleave(torch.tensor(list(map(len, p))))
            )
            for p in (training, validation)
        )
        yield Replication(shown, held_out, target, seed)


def _models(encoders: Path, with_default: bool) -> Iterator[tuple[str, FewShotClassifier]]:
    """The two methods with a class head get a linear classifier; the others, the nearest mean."""
    for method, (source, adapt) in METHODS.items():
        config = None if adapt == "classes" else RECIPES / "nearest_mean.yaml"
        yield method, FewShotClassifier(config=config, learner=encoders / str(source), adapt=adapt)
    if with_default:
        yield "default", FewShotClassifier()


@app.command()
def report(results: list[Path], plot: Path | None = None) -> None:
    """The table, the plot and the error reduction, from files that `measure` wrote."""
    found: dict[tuple[str, int], dict[int, dict[str, tuple[float, float]]]] = {}
    for path in results:
        for n, k, method, values in json.loads(path.read_text()):
            cell = found.setdefault((path.stem, n), {}).setdefault(k, {})
            cell[method] = mean_and_interval(100 * np.array(values))
    methods = [*METHODS, "default"]
    table, reductions = [["Data", "n", "k", *methods]], defaultdict(list)
    for (name, n), by_shots in found.items():
        for k, cell in by_shots.items():
            table.append(
                [name, str(n), str(k), *("{:.1f} ± {:.1f}".format(*cell[m]) for m in methods)]
            )
            errors = {method: 100 - cell[method][0] for method in METHODS}
            if k > 1:
                best = min(errors[method] for method in ADAPTED)
                others = min(error for method, error in errors.items() if method not in ADAPTED)
                reductions["the best alternative (published: 34%)"].append(1 - best / others)
                for method in ADAPTED:
                    plain = method.removeprefix("Adapt")
                    reductions[f"{plain}, for {method}"].append(1 - errors[method] / errors[plain])
    publish("adapted_embeddings", table)
    for against, values in reductions.items():
        print(f"Adapting cuts errors by {np.mean(values):.0%} against {against}")
    if plot:
        figure = Figure(figsize=(11, 2.8 * math.ceil(len(found) / 4)), layout="constrained")
        for number, ((name, n), by_shots) in enumerate(found.items(), start=1):
            axes = figure.add_subplot(math.ceil(len(found) / 4), 4, number)
            for method in methods:
                means, intervals = zip(*(cell[method] for cell in by_shots.values()), strict=True)
                axes.errorbar(list(map(str, by_shots)), means, intervals, label=method, lw=1)
            axes.set(title=f"{name}, n = {n}", xlabel="k", ylabel="Accuracy (%)")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=7)
        save_plot(figure, plot)


if __name__ == "__main__":
    app()
