"""What adapting to each task gains and costs, for one worker of a preset."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer

from metadelta.config import Adaptation, load_config
from metadelta.data.tasks import TaskRows
from metadelta.encoders import build_encoder
from metadelta.ensemble import Ensemble
from metadelta.harness.ingestion.job import draw_protocol_tasks
from metadelta.harness.scoring.comparison import score_table
from metadelta.learner import Learner, Member

from .common import contender, pixels
from .tables import publish

FORMS = {
    "Frozen": Adaptation(),
    "Normalisation layers, 10 steps": Adaptation(10),
    "A tail on cached activations, 30 steps": Adaptation(30, layers="tail"),
}


def main(
    data: Path, preset: str = "default", worker: str = "mobilenet", tasks: int = 6, seed: int = 93
) -> None:
    config = load_config(preset)
    settings = config.workers[worker]
    datasets, drawn = draw_protocol_tasks(data, "cross-domain", tasks, seed)

    def answer(learner: Learner, task: TaskRows) -> np.ndarray:
        support, query = (
            pixels(datasets[task.dataset], 128, rows) for rows in (task.support, task.query)
        )
        return learner.fit(support, torch.as_tensor(task.support_labels)).predict(
            query, balanced=True
        )

    contenders = []
    for name, adaptation in FORMS.items():
        own = replace(settings, adaptation=adaptation)
        member = Member(own, build_encoder(own), own.levels[0], adapts=bool(adaptation.steps))
        learner = Learner({worker: member}, Ensemble("fusion", {worker: 1.0}), config.decoder)
        start = time.perf_counter()
        scored = contender(name, partial(answer, learner), datasets, drawn, "cross-domain", seed)
        scored.runs[0] = replace(scored.runs[0], seconds=time.perf_counter() - start)
        contenders.append(scored)
    publish("adaptation", [row[:-1] for row in score_table(contenders)])


if __name__ == "__main__":
    typer.run(main)
