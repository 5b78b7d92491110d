"""Check a card and measure it, in under eight minutes and with no download.

Weights are random and images are made up, which changes no timing.
"""

import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
import typer
from torch.optim.swa_utils import update_bn

from metadelta.cli.tables import print_table
from metadelta.config import (
    Config,
    DecoderConfig,
    Precision,
    View,
    WorkerConfig,
    WorkerPlan,
    load_config,
)
from metadelta.data.batches import Batch, draw_batches
from metadelta.data.pixels import to_floats, to_uint8
from metadelta.encoders import build_encoder
from metadelta.learner import Learner, Member
from metadelta.runtime.data_manager import DataManager
from metadelta.runtime.workers.cluster import Cluster, LocalCluster
from metadelta.runtime.workers.pool import WorkerPool
from metadelta.system.devices import first_device
from metadelta.training.rounds import train

ROOT = Path(__file__).parents[1]
BUSY_GOAL, SPEED_GOAL = 90, 10  # In percent, and in multiples of the peer's tasks a second.
# Between the card's float32 features and the CPU's. Random weights magnify 16-bit rounding, so
# that is printed but not judged.
LEAST_COSINE = 0.99
PRECISIONS: tuple[Precision, ...] = ("float32", "auto")
TEST_SECONDS = 240
SAMPLING_SECONDS = 0.25


@dataclass(frozen=True)
class Scale:
    """The size of the benchmark. The default data set is like one of Meta-Album Micro."""

    side: int = 128
    classes: int = 20
    tasks: int = 100
    seconds: float = 12  # The most for one measurement.
    encoder: str | None = None  # It stands in for every network.


FULL, QUICK = Scale(), Scale(side=32, classes=3, tasks=3, seconds=0.2, encoder="test_resnet")


@dataclass(frozen=True)
class Speed:
    per_second: float
    busy: float | None  # The percentage of the time in which the card ran a kernel.


def main(
    device: Annotated[str | None, typer.Option(show_default="a GPU, else the CPU")] = None,
    tests: Annotated[bool, typer.Option(help="Run the GPU tests first.")] = True,
    quick: Annotated[bool, typer.Option(help="Tiny networks, to see that it runs.")] = False,
    simulated: Annotated[bool, typer.Option(help="Use the tests' simulated card.")] = False,
) -> None:
    passed = run_tests() if tests else True
    with ExitStack() as stack:
        if simulated:
            sys.path.insert(0, str(ROOT / "tests"))
            from gpu.cards import Cards

            os.environ.update(stack.enter_context(Cards().installed()).environment())
        device = first_device([device] if device else [])
        if simulated or device == "cpu":
            print("No GPU is in use, so these figures say nothing of one.")
        elif device != "mps":
            print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}")
        agrees = report(device, QUICK if quick else FULL, LocalCluster([device]))
    if not (passed and agrees):
        sys.exit("The GPU tests failed." if agrees else "The device disagrees with the CPU.")


def run_tests() -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "-n", "2", "tests/gpu"]
    try:
        return not subprocess.run(command, cwd=ROOT, timeout=TEST_SECONDS).returncode
    except subprocess.TimeoutExpired:
        print(f"The tests were stopped after {TEST_SECONDS} s. Run them by 'make test-gpu'.")
        return False


def report(device: str, scale: Scale, cluster: Cluster) -> bool:
    """Print every measurement. Return whether the device's features are the CPU's."""
    config, data = load_config("default"), made_up_images(scale)
    ours, peer = our_learner(config, scale), peer_learner(scale)
    cosines = {}
    for precision in PRECISIONS:
        cosines[precision], same = agreement(ours, data, device, precision)
        print(
            f"In precision {precision}, the least cosine to the CPU's features is "
            f"{cosines[precision]:.4f}, and {same:.0%} of the answers are the same."
        )

    # As in the original, the peer computes in float32 and embeds every task afresh.
    peer = peer.on([device], "float32", cache_megabytes=0)
    speeds = {
        "Images, peer": embedding(peer, data, scale),
        "Images, ours": embedding(ours.on([device], cache_megabytes=0), data, scale),
        "Tasks, peer": answering(peer, data, scale, scale.seconds),
        "Tasks, ours": answering(ours.on([device]), data, scale, 4 * scale.seconds),
    }
    name, member = next(iter(ours.members.items()))
    with WorkerPool(cluster, [name], patience=lambda: 120) as pool:
        for kind, deep in (("tail", False), ("all stages", True)):
            speeds[f"Steps, {kind} of {name}"] = training(pool, member, data, scale, deep)
    rows = [
        [work, f"{s.per_second:.1f}", "not measured" if s.busy is None else f"{s.busy:.0f}%"]
        for work, s in speeds.items()
    ]
    print_table([["Work", "A second", "Card busy"], *rows], "markdown")
    ratio = speeds["Tasks, ours"].per_second / speeds["Tasks, peer"].per_second
    print(f"\nOurs answers {ratio:.1f} times the peer's tasks a second. The goal is {SPEED_GOAL}.")
    print(f"The goal for our images and steps is a card that is over {BUSY_GOAL}% busy.")
    return cosines["float32"] >= LEAST_COSINE


def made_up_images(scale: Scale) -> Batch:
    """Forty noisy copies of a coarse pattern for each class."""
    random, labels = torch.Generator().manual_seed(0), torch.arange(scale.classes).repeat(40)
    patterns = F.interpolate(torch.rand(scale.classes, 3, 4, 4, generator=random), scale.side)
    noise = torch.rand(len(labels), 3, scale.side, scale.side, generator=random)
    return Batch(to_uint8(patterns[labels].lerp(noise, 0.5)), labels)


def random_member(worker: WorkerConfig, view: View, scale: Scale) -> Member:
    if scale.encoder:
        worker, view = replace(worker, encoder=scale.encoder, blocks={"final": 1}), View(scale.side)
    encoder = build_encoder(replace(worker, pretrained=False))
    # With unset batch-norm statistics, a deep network's features are too small for float16.
    update_bn([to_floats(made_up_images(replace(scale, classes=2)).images[:8])], encoder.network)
    return Member(worker, encoder, (view,))


def our_learner(config: Config, scale: Scale) -> Learner:
    """The default preset's encoders at their first level, which is the peer's resolution."""
    workers = config.active_workers(FULL.side)
    members = {name: random_member(w, w.levels[0][0], scale) for name, w in workers.items()}
    return Learner.fused(members, config.decoder)


def peer_learner(scale: Scale) -> Learner:
    """MetaDelta++, frozen, as in recipes/resnet50_afresh.yaml."""
    member = random_member(WorkerConfig("resnet50.a1_in1k"), View(FULL.side), scale)
    return Learner.fused({"peer": member}, DecoderConfig("optimal_transport"))


def agreement(
    learner: Learner, data: Batch, device: str, precision: Precision
) -> tuple[float, float]:
    """The least cosine between its features and the CPU's, and the share of equal answers."""
    task, features, answers = data[data.labels < 3][:15], [], []
    for placed in (learner.on(["cpu"], "float32"), learner.on([device], precision)):
        features.append(F.normalize(placed.ensemble.fuse(placed.embed(task.images)).flat()))
        answers.append(placed.fit(task.images[:6], task.labels[:6]).predict(task.images[6:], True))
    cosines = (features[0] * features[1]).sum(-1)
    return float(cosines.min()), float(np.mean(answers[0].argmax(1) == answers[1].argmax(1)))


def embedding(learner: Learner, data: Batch, scale: Scale) -> Speed:
    images = data.images[: learner.embedder.chunk_size]
    learner.embed(images)  # The first call pays for starting up.

    def work() -> int:
        done, end = 0, time.monotonic() + scale.seconds
        while time.monotonic() < end:
            learner.embed(images)
            done += len(images)
        return done

    return timed(work, learner.embedder.device)


def answering(learner: Learner, data: Batch, scale: Scale, seconds: float) -> Speed:
    """Tasks of 2 to 20 ways, 1 to 20 shots and 20 queries a class, given as floats."""
    random, floats = np.random.default_rng(0), to_floats(data.images)
    rows = torch.arange(len(floats)).view(40, scale.classes)
    learner.fit(data.images[:2].flip(3), data.labels[:2]).predict(data.images[:4].flip(2), True)

    def work() -> int:
        done, end = 0, time.monotonic() + seconds
        while done < scale.tasks and time.monotonic() < end:
            ways, shots = random.integers([2, 1], [scale.classes + 1, 21]).tolist()
            drawn = rows[random.permutation(40)][:, random.permutation(scale.classes)[:ways]]
            support, query = floats[drawn[:shots].flatten()], floats[drawn[-20:].flatten()]
            learner.fit(support, torch.arange(ways).repeat(shots)).predict(query, balanced=True)
            done += 1
        return done

    return timed(work, learner.embedder.device)


@dataclass
class _WorkerTrainer:
    pool: WorkerPool
    name: str
    batches: int
    done: int = 0

    def learn(self, stretch: Sequence[Batch]) -> list[float]:
        self.done += len(stretch)
        return self.pool.train(self.name, stretch, self.batches)


def training(pool: WorkerPool, member: Member, data: Batch, scale: Scale, deep: bool) -> Speed:
    """Steps in a worker, fed by the data manager as in a run."""
    (name,), view = pool.names, member.views[0]
    settings = WorkerPlan(member.views, batches=10**6, deep=deep).training(member.config)
    pool.open(name, member.config, member.encoder.state_dict(), "auto", 0)
    pool.call(name, "use_tail", settings, view, None)
    pool.call(name, "begin_training", settings, view, scale.classes, 0, None)
    with DataManager() as manager:
        manager.feed({name: draw_batches(data.by_class(), settings.classes, settings.images, [0])})
        pool.train(name, [manager.take(name)], settings.max_batches)

        def work() -> int:
            trainer, end = (
                _WorkerTrainer(pool, name, settings.max_batches),
                time.monotonic() + scale.seconds,
            )
            train(trainer, manager.buffer(name), lambda: end - time.monotonic())
            return trainer.done

        return timed(work, torch.device(pool.slots[name].device))


def timed(work: Callable[[], int], device: torch.device) -> Speed:
    """Time work that returns how much it did."""
    with utilisation(device) as samples:
        start = time.perf_counter()
        speed = work() / (time.perf_counter() - start)
    return Speed(speed, statistics.fmean(samples) if samples else None)


@contextmanager
def utilisation(device: torch.device) -> Iterator[list[int]]:
    """Yield a list that gets the driver's figure for the card, a few times a second."""
    samples: list[int] = []
    # The driver may number the cards otherwise than CUDA does.
    card = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    uuid = getattr(card, "uuid", None)
    if not (uuid and shutil.which("nvidia-smi")):
        yield samples
        return
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    command, done = ["nvidia-smi", f"--id=GPU-{uuid}", *query], threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLING_SECONDS):
            figure = subprocess.run(command, capture_output=True, text=True).stdout.strip()
            if figure.isdigit():
                samples.append(int(figure))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


if __name__ == "__main__":
    typer.run(main)
