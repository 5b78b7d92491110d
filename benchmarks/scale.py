"""Every command and public call, on a small input and at ten times the usual size.

Encoders' time is linear in the images and is measured elsewhere, so these use a small one.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import typer

from metadelta.data.datasets import read_split

from .common import timed
from .tables import publish

CONFIG = {
    "workers": {"small": {"encoder": "conv4", "training": {"max_batches": 0}}},
    "protocol": "aaai2021",
}
CALLS = """
import sys, time, numpy as np
from metadelta import FewShotClassifier
data = dict(np.load("all.npz"))
x, y = data["x"], data["y"]
def timed(name, call):
    start = time.perf_counter()
    result = call()
    print(name, f"{time.perf_counter() - start:.2f}", file=sys.stderr)
    return result
few = 5 * len(set(y))
model = timed("fit", lambda: FewShotClassifier(config="config.yaml").fit(x[:few], y[:few]))
timed("predict", lambda: model.predict(x))
timed("review", model.review)
timed("add", lambda: model.add(x[few : few + 10], y[few : few + 10]))
timed("save", lambda: model.save("python.model"))
timed("load", lambda: FewShotClassifier.load("python.model"))
"""
# Images, classes and tasks.
SIZES = {"Small": (1000, 20, 70), "Usual": (10_000, 100, 700), "Ten times": (100_000, 1000, 7000)}


def main(only: str = "") -> None:
    columns = {}
    for name, size in SIZES.items():
        if only in ("", name):
            with tempfile.TemporaryDirectory() as scratch:
                columns[name] = _measure(Path(scratch), *size)
    steps = next(iter(columns.values()))
    table = [[step, *(column[step] for column in columns.values())] for step in steps]
    publish("scale", [["Seconds, GB", *columns], *table])


def _measure(folder: Path, images: int, classes: int, tasks: int) -> dict[str, str]:
    random, y = np.random.default_rng(0), np.arange(images) % classes
    x = random.integers(128, size=(classes, 28, 28, 3), dtype=np.uint8)[y]
    np.savez(folder / "all.npz", x=x + random.integers(128, size=x.shape, dtype=np.uint8), y=y)
    (folder / "config.yaml").write_text(json.dumps(CONFIG))
    figures = {}

    def command(step: str, arguments: str) -> None:
        seconds, gigabytes, _ = timed(["-m", "metadelta", *arguments.split()], folder)
        figures[step] = f"{seconds:.1f}, {gigabytes:.1f}"
        print(images, step, figures[step], file=sys.stderr, flush=True)

    command("data convert", "data convert all.npz --out data")
    command("data check", "data check data")
    command("run", f"run data --out a --config config.yaml --tasks {tasks}")
    command("run --resume", f"run data --out a --config config.yaml --tasks {tasks} --resume")
    command("compare", "compare a a")
    command("competition", "competition data --out hosted.zip --docker-image none")
    command("pretrain", "pretrain all.npz --model lenet5 --epochs 1 --out encoder")
    _list_examples(folder)
    command("fit", "fit few.csv --config config.yaml --out model")
    command("predict", "predict model data --out answers.csv")
    command("evaluate", "evaluate model all.csv")
    command("add", "add model more.csv")
    _, gigabytes, printed = timed(["-c", CALLS], folder)
    calls = {f"Python: {call}": seconds for call, seconds in map(str.split, printed.splitlines())}
    return figures | calls | {"Python: peak GB": f"{gigabytes:.1f}"}


def _list_examples(folder: Path) -> None:
    rows = [
        (position, f"{dataset.files[row]},{name}\n")
        for split in ("meta-train", "meta-test")
        for dataset in read_split(folder / "data", split)
        for name, members in zip(dataset.class_names, dataset.rows_by_class, strict=True)
        for position, row in enumerate(members)
    ]
    for name, positions in {"few": range(5), "more": [5], "all": range(len(rows))}.items():
        lines = [line for position, line in rows if position in positions]
        (folder / f"{name}.csv").write_text("file,label\n" + "".join(lines))


if __name__ == "__main__":
    typer.run(main)
