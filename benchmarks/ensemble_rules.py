"""When to trust validation's favourite weights, judged over many choices of validation sets."""

from itertools import combinations
from pathlib import Path

import numpy as np
import torch
import typer

from metadelta.config import load_config
from metadelta.data.tasks import TaskRows
from metadelta.decoders import build_decoder
from metadelta.ensemble import Ensemble, is_clear_gain, predict_tasks, task_accuracies
from metadelta.ensemble.selection import shares_by_merit
from metadelta.ensemble.significance import carries_over
from metadelta.harness.ingestion.job import draw_protocol_tasks

from .calibration import embedded
from .common import learner_of
from .tables import publish

VALIDATION_SETS = 3


def main(data: Path, tasks: int = 8, cache: Path | None = None, seed: int = 93) -> None:
    """Each three test sets validate in turn, on frozen features, and the others are the test."""
    datasets, drawn = draw_protocol_tasks(data, "cross-domain", tasks, seed)
    learner, decoder = learner_of("default"), build_decoder(load_config().validation.decoder)
    owners = np.array([name for name, _ in learner.blocks()])
    fused = [embedded(dataset, "default", cache).to(torch.float32) for dataset in datasets]
    # The last encoder takes no small images, so it is left out if a set has those.
    names = dict.fromkeys(owners[: min(len(each.blocks) for each in fused)].tolist())
    blocks = {name: np.flatnonzero(owners == name).tolist() for name in names}
    features = [{name: each.only(own) for name, own in blocks.items()} for each in fused]
    numbers = np.array([task.dataset for task in drawn])

    def accuracies(shares: dict[str, float]) -> np.ndarray:
        def of(task: TaskRows) -> float:
            own = Ensemble("fusion", shares).fuse(features[task.dataset])
            return task_accuracies(predict_tasks(decoder, own, [task], balanced=True), [task])[0]

        return np.array(list(map(of, drawn)))

    plain = accuracies({name: learner.ensemble.shares[name] for name in names})
    alone = {name: accuracies({name: 1}) for name in names}
    outcomes = []
    for chosen in combinations(range(len(datasets)), VALIDATION_SETS):
        seen = np.isin(numbers, chosen)
        weighted = accuracies(shares_by_merit({n: 1 - a[seen].mean() for n, a in alone.items()}))
        evidence = weighted[seen], plain[seen], numbers[seen]
        rules = {
            "Always": True,
            "If it leads": evidence[0].mean() > evidence[1].mean(),
            "If it is a clear gain": is_clear_gain(*evidence),
            "If it is a clear gain on each set": carries_over(*evidence),
        }
        outcomes.append((rules, 100 * (weighted - plain)[~seen].mean()))
    table = [["`weighted_fusion` is taken", f"Times in {len(outcomes)}", "Mean gain on the test"]]
    for rule in outcomes[0][0]:
        gains = [gain for rules, gain in outcomes if rules[rule]]
        table.append([rule, str(len(gains)), f"{sum(gains) / len(outcomes):+.2f}"])
    publish("ensemble_rules", table)


if __name__ == "__main__":
    typer.run(main)
