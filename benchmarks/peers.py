"""Our presets beside the peer recipes, on the same tasks."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from metadelta.config import load_config
from metadelta.harness.ingestion.job import draw_protocol_tasks
from metadelta.harness.scoring.comparison import Contender, score_table
from metadelta.learner import load_learner
from metadelta.system.yaml_files import read_yaml

from .common import RECIPES, pixels, plot_points, run
from .tables import publish

PEER = "resnet50_transport"
PEERS = [PEER, "convnext_transport", "dinov2_logistic", "resnet50_ours"]
PRESETS = ["fast:150", "default:600", "default:900", "large:3000"]
SAMPLED_TASKS = 2  # A data set, for timing the peer that embeds afresh.
COLD_SECONDS = 5


def main(
    data: Path,
    out: Annotated[Path, typer.Option(help="Runs that are already here are not repeated.")],
    preset: Annotated[list[str], typer.Option(help="NAME:SECONDS")] = PRESETS,
    seed: Annotated[list[int], typer.Option()] = [93],  # noqa: B006
    tasks: int = 100,
) -> None:
    flags = {name: ["--config", RECIPES / f"{name}.yaml"] for name in PEERS}
    for name, _, budget in (entry.partition(":") for entry in preset):
        flags[f"{name}_{budget}"] = ["--preset", name, "--time-budget", budget]
    contenders = [
        Contender(
            name,
            runs=[
                run(data, out / f"{name}_{s}", *own, "--tasks", tasks, "--seed", s) for s in seed
            ],
        )
        for name, own in flags.items()
    ]

    afresh = out / f"resnet50_afresh_{seed[0]}"
    run(
        data,
        afresh,
        "--config",
        RECIPES / "resnet50_afresh.yaml",
        "--tasks",
        SAMPLED_TASKS,
        "--seed",
        seed[0],
    )
    sampled, images = (images_drawn(data, count, seed[0]) for count in (SAMPLED_TASKS, tasks))
    peer_seconds = (
        read_yaml(afresh / "ingestion/metadata_ingestion")["Meta-test time"] * images / sampled
    )
    print(f"\nThe peer would take {peer_seconds:.0f} s, timed on {sampled} of {images} images.\n")

    header = ["Run", "Score", "Paired gain", "Seconds", "Peak GB", "Images a second", "Cold"]
    table = [header]
    _, *scores = score_table(contenders)
    peer = ["resnet50_afresh", *scores[0][1:8], f"{peer_seconds:.0f}", ""]
    for name, _, score, interval, _, gain, gain_interval, _, seconds, memory in [peer, *scores]:
        speeds = images / float(seconds), cold_speed(data, out / f"{name}_{seed[0]}")
        figures = [f"{score} ± {interval}", gain and f"{gain} ± {gain_interval}", seconds, memory]
        table.append([name, *figures, *(f"{speed:.0f}" for speed in speeds)])
    publish("peers", table)
    points = {c.name: (c.runs[0].seconds, 100 * c.runs[0].score()[0]) for c in contenders}
    points["resnet50_afresh"] = peer_seconds, points[PEER][1]
    labels = "Seconds, start to exit", "Normalized accuracy (%)"
    plot_points(points, flags.keys() - PEERS, labels, out / "score_against_time.svg")


def images_drawn(data: Path, tasks: int, seed: int) -> int:
    return sum(len(task.rows) for task in draw_protocol_tasks(data, "cross-domain", tasks, seed)[1])


def cold_speed(data: Path, folder: Path) -> float:
    """Whole tasks through the run's learner with its cache off, so that no image counts as seen."""
    config = load_config(file=folder / "ingestion/model/config.yaml")
    learner = load_learner(folder / "ingestion/model", config.plugins)
    learner = learner.on(precision=config.precision, cache_megabytes=0)
    datasets, tasks = draw_protocol_tasks(data, "cross-domain", 10, seed=0)
    learner.embed(pixels(datasets[0], 128, range(8)))  # Warms up.
    images, seconds = 0, 0.0
    for index in np.random.default_rng(0).permutation(len(tasks)):
        task = tasks[index]
        support, query = (
            pixels(datasets[task.dataset], 128, rows) for rows in (task.support, task.query)
        )
        start = time.perf_counter()
        learner.fit(support, torch.as_tensor(task.support_labels)).predict(query, balanced=True)
        images, seconds = images + len(task.rows), seconds + time.perf_counter() - start
        if seconds > COLD_SECONDS:
            break
    return images / seconds


if __name__ == "__main__":
    typer.run(main)
