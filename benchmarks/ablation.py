"""The paper's ablation, under the aaai2021 protocol, with its backbone and decoder comparisons."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from metadelta.config import Config, DecoderConfig, load_config
from metadelta.decoders import DECODERS
from metadelta.encoders import build_encoder
from metadelta.encoders.weights import load_weights
from metadelta.ensemble import Ensemble
from metadelta.harness.ingestion.job import draw_protocol_tasks
from metadelta.harness.scoring.comparison import Contender, score_table
from metadelta.learner import Learner, Member

from .common import contender, embed_all, from_features, run
from .tables import publish

BASE = "resnet50"


def main(
    data: Path,
    out: Annotated[Path, typer.Option(help="Runs that are already here are not repeated.")],
    paper_budget: int = 600,
    default_budget: int = 900,
) -> None:
    protocol = ("--protocol", "aaai2021")
    paper = run(data, out / "paper", *protocol, "--preset", "paper", "--time-budget", paper_budget)
    config = load_config(file=out / "paper/ingestion/model/config.yaml")
    without_rotation(config).save(out / "base.yaml")
    run(data, out / "base", "--config", out / "base.yaml")
    default = run(data, out / "default", *protocol, "--time-budget", default_budget)

    members = {"base": member(config, BASE, out / "base")}
    for name in config.active_workers(28):
        members |= {
            name: member(config, name, out / "paper"),
            f"untrained {name}": member(config, name, None),
        }
    datasets, tasks = draw_protocol_tasks(data, "aaai2021", None, config.seed)
    everyone = Ensemble("vote", dict.fromkeys(members, 1.0))
    features = embed_all(Learner(members, everyone, config.decoder), datasets, 28)

    def row(title: str, names: list[str], decoder: str = "mct") -> Contender:
        ensemble = Ensemble("vote", dict.fromkeys(names, 1.0))
        answer = from_features(features, ensemble, DecoderConfig(decoder), balanced=True)
        return contender(title, answer, datasets, tasks, "aaai2021", config.seed)

    backbones = list(config.active_workers(28))
    contenders = [
        row("Base", ["base"], "prototypes"),
        row("+ MCT", ["base"]),
        row("+ rotation", [BASE]),
        Contender("MetaDelta (paper)", runs=[paper]),
        row("Its four encoders untrained, voting", [f"untrained {name}" for name in backbones]),
        Contender("default", runs=[default]),
        *(row(f"Backbone: {name}", [name]) for name in members if name != "base"),
        *(row(f"Decoder: {name}", [BASE], name) for name in DECODERS),
    ]
    publish(
        f"ablation_{data.name.lower()}",
        [[line[i] for i in (0, 2, 3, 5, 6)] for line in score_table(contenders)],
    )


def without_rotation(config: Config) -> Config:
    """The base encoder alone, on the same batches, with no rotation loss."""
    assert config.plan
    worker = config.workers[BASE]
    return replace(
        config,
        workers={BASE: replace(worker, training=replace(worker.training, rotation=0))},
        plan=replace(config.plan, workers={BASE: config.plan.workers[BASE]}),
    )


def member(config: Config, name: str, trained_in: Path | None) -> Member:
    """With the run's best checkpoint; there is none where training never beat the pretraining."""
    worker = config.workers[name]
    checkpoint = trained_in and trained_in / f"ingestion/logs/checkpoints/{name}.safetensors"
    state = load_weights(checkpoint) if checkpoint and checkpoint.exists() else None
    return Member(worker, build_encoder(worker, state=state), worker.levels[0])


if __name__ == "__main__":
    typer.run(main)
