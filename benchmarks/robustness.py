"""Saved learners on other tasks: a second seed, and queries of skewed class sizes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from metadelta.config import DecoderConfig
from metadelta.data.tasks import TaskRows
from metadelta.harness.ingestion.job import draw_protocol_tasks
from metadelta.harness.scoring.comparison import score_table
from metadelta.learner import load_learner
from metadelta.system.files import saved_learner

from .common import contender, embed_all, from_features
from .tables import publish


def main(
    data: Path, runs: list[Path], second_seed: int = 2027, seed: int = 93, tasks: int = 100
) -> None:
    """Differences on the second seed are from the first of RUNS."""
    datasets, other_tasks = draw_protocol_tasks(data, "cross-domain", tasks, second_seed)
    random = np.random.default_rng(seed)
    skewed_tasks = [
        skewed(task, random) for task in draw_protocol_tasks(data, "cross-domain", tasks, seed)[1]
    ]
    balanced, table = [], [["Skewed queries, accuracy", "All", *(d.name for d in datasets)]]
    for folder in runs:
        learner = load_learner(saved_learner(folder))
        features = embed_all(learner, datasets, 128)
        answer = from_features(features, learner.ensemble, learner.decoder, balanced=True)
        balanced.append(
            contender(folder.name, answer, datasets, other_tasks, "cross-domain", second_seed)
        )
        for decoder in (learner.decoder, DecoderConfig("ridge")):
            answer = from_features(features, learner.ensemble, decoder, balanced=False)
            (results,) = contender("", answer, datasets, skewed_tasks, "cross-domain", seed).runs
            groups = [list(results.tasks), *(results.by("dataset")[d.name] for d in datasets)]
            scores = [f"{100 * results.score(group, 'accuracy')[0]:.1f}" for group in groups]
            table.append([f"{folder.name}, {decoder.name}", *scores])
    publish("second_seed", [row[:-2] for row in score_table(balanced)])
    publish("skewed", table)


def skewed(task: TaskRows, random: np.random.Generator) -> TaskRows:
    """Class shares come from a flat Dirichlet; the largest class keeps all 20 of its queries."""
    shares = random.dirichlet(np.ones(task.ways))
    counts = np.rint(20 * shares / shares.max()).astype(int)
    kept = np.sort(
        np.concatenate([np.flatnonzero(task.query_labels == c)[:n] for c, n in enumerate(counts)])
    )
    return replace(task, query=task.query[kept], query_labels=task.query_labels[kept])


if __name__ == "__main__":
    typer.run(main)
