"""Short runs with random budgets and a random fault each. All must end on time, scored and tidy."""

import random
import signal
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
import typer

from . import faults
from .tables import publish
from .trouble import Trouble

WORKERS = "ab"
# Kinds of fault, and the phases in which each can strike an encoder.
CUED = {
    "kill": ["starting", "planning", "validating", "training"],
    "hang": ["starting", "planning", "validating", "training"],
    "spin": ["starting", "planning", "validating", "training"],
    "raise": ["starting", "planning", "validating", "training", "meta-testing"],
    "nan": ["validating", "training", "meta-testing"],
}
INTERRUPTIONS = ["Ctrl-C", "SIGTERM", "command killed", "controller killed", "disk full"]
FAULTS = [*CUED, *INTERRUPTIONS, "all workers", "ensemble", "memory", "half speed"]


def main(out: Path, runs: int = 50, seed: int = 0) -> None:
    """An interrupted run is resumed, with the same budget again."""
    outcomes, failures = defaultdict(list), 0
    for number in range(runs):
        dice = random.Random(f"{seed} {number}")
        fault, budget = dice.choice(FAULTS), dice.randint(25, 40)
        run, seconds = _run(out.resolve() / str(number), fault, budget, dice)
        problems = {
            "late": seconds > budget,
            "unscored": not run.is_scored,
            "processes left": run.survivors(),
            "files left": run.litter(),
        }
        found = [name for name, problem in problems.items() if problem]
        print(number, fault, f"{seconds:.1f} of {budget} s", *found, file=sys.stderr, flush=True)
        outcomes[fault].append((not found, seconds / budget))
        failures += bool(found)
    table = [["Fault", "Runs", "Good", "Most of a budget used, %"]]
    for fault, results in sorted(outcomes.items()):
        good, shares = zip(*results, strict=True)
        table.append([fault, str(len(good)), str(sum(good)), f"{100 * max(shares):.0f}"])
    publish("soak", table)
    raise SystemExit(bool(failures))


def _run(folder: Path, fault: str, budget: int, dice: random.Random) -> tuple[Trouble, float]:
    """Return the run, and the seconds of its longest command."""
    cues = {}
    if fault in CUED:
        cues = {dice.choice(WORKERS): [fault, dice.choice(CUED[fault]), dice.choice([1, None])]}
    elif fault == "all workers":
        cues = {name: ["kill", dice.choice(CUED["kill"]), None] for name in WORKERS}
    elif fault == "ensemble":
        cues = {"decoder": ["raise", "ensembling", None]}
    elif fault == "memory":
        cues = {"a": ["greed", "training", 3]}
    memory = dice.randint(1000, 3000) * 2**20 if fault == "memory" else None
    # At half speed, training must fill the budget for the plan to have to change.
    config = faults.config(
        WORKERS, 10**5 if fault == "half speed" else 60, tasks=10, time_budget=budget
    )
    run = Trouble(folder, config, cues, memory).start(full_disk=fault == "disk full")
    moment = time.monotonic() + (budget / 2 if fault == "half speed" else dice.uniform(1, 8))
    if run.until(lambda: time.monotonic() > moment):
        with suppress(psutil.Error, IndexError):
            _disturb(run, fault)
    run.finish()
    seconds = run.seconds
    if fault in INTERRUPTIONS and not run.survivors():
        run.start("--resume").finish()
    return run, max(seconds, run.seconds)


def _disturb(run: Trouble, fault: str) -> None:
    match fault:
        case "Ctrl-C":
            run.process.send_signal(signal.SIGINT)
        case "SIGTERM":
            run.process.terminate()
        case "command killed":
            run.process.kill()
        case "controller killed":
            run.controller.kill()
        case "half speed":
            run.halve_speed()


if __name__ == "__main__":
    typer.run(main)
