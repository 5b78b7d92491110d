"""What meta-training buys: a run's learner with its whitening and its tuned tails taken away."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from metadelta.config import Config, load_config
from metadelta.encoders.tail import TUNED
from metadelta.ensemble import Ensemble
from metadelta.features import Features
from metadelta.harness.ingestion.job import draw_protocol_tasks
from metadelta.learner import Member, load_learner
from metadelta.training.whitening import whiten

from .common import contender, embed_all, from_features, run
from .tables import publish

_MODEL = "ingestion/model"


def main(
    data: list[Path],
    out: Annotated[Path, typer.Option(help="Runs that are already here are not repeated.")],
    time_budget: int = 600,
    tasks: int = 200,
    seed: int = 93,
    rotation: Annotated[bool, typer.Option(help="Also repeat each plan without it.")] = True,
) -> None:
    """Each column is scored on the run's own test tasks."""
    steps = ["Frozen", "+ whitening", *["+ tuning, no rotation loss"] * rotation, "+ tuning"]
    table = [["Data", "Tasks", "Budget", "Seconds", *steps, "The run"]]
    for folder in data:
        own = out / f"{folder.name}_{time_budget}_{seed}"
        results = run(folder, own, "--time-budget", time_budget, "--tasks", tasks, "--seed", seed)
        config = load_config(file=own / _MODEL / "config.yaml")
        scores = _ablation(folder, own, config)
        if rotation:
            plain = own.with_name(f"{own.name}_no_rotation")
            _without_rotation(config).save(plain.with_suffix(".yaml"))
            run(folder, plain, "--config", plain.with_suffix(".yaml"))
            scores.insert(2, _ablation(folder, plain, config)[-1])
        figures = [f"{100 * score:.1f}" for score in [*scores, results.score()[0]]]
        sizes = len(results.tasks), time_budget, round(results.seconds)
        table.append([folder.name, *map(str, sizes), *figures])
    publish("meta_training", table)


def _ablation(data: Path, folder: Path, config: Config) -> list[float]:
    """The scores of plain fusion: frozen, whitened, and whitened with the tails."""
    learner = load_learner(folder / _MODEL)
    datasets, tasks = draw_protocol_tasks(data, config.protocol, config.tasks, config.seed)
    members = learner.members
    unwhitened = learner.with_members({n: replace(m, whitening=()) for n, m in members.items()})
    embedded = embed_all(unwhitened, datasets, 128)
    scores = []
    for whitened, tuned in ((False, False), (True, False), (True, True)):
        features = [
            {name: _form(members[name], part, whitened, tuned) for name, part in own.items()}
            for own in embedded
        ]
        fusion = Ensemble("fusion", {name: m.config.weight for name, m in members.items()})
        answer = from_features(features, fusion, learner.decoder, balanced=True)
        scored = contender("", answer, datasets, tasks, config.protocol, config.seed)
        scores.append(scored.runs[0].score()[0])
    return scores


def _form(member: Member, features: Features, whitened: bool, tuned: bool) -> Features:
    features = whiten(features, member.whitening if whitened else ())
    if tuned or TUNED not in member.config.blocks:
        return features
    return Features.of(*features.blocks[:-1], weights=features.weights[:-1])


def _without_rotation(config: Config) -> Config:
    workers = {
        name: replace(worker, training=replace(worker.training, rotation=0))
        for name, worker in config.workers.items()
    }
    # The same batches must all be trained, however fast the machine is this time.
    return replace(config, workers=workers, time_budget=2 * config.time_budget)


if __name__ == "__main__":
    typer.run(main)
