"""Real runs in which something breaks, each compared with the fault-free run of its seed."""

import json
import shutil
import signal
import time
import zipfile
import zlib

import numpy as np
import pytest
from helpers import SAMPLE

from benchmarks import faults
from benchmarks.trouble import Trouble
from metadelta.encoders.weights import load_weights
from metadelta.harness.scoring.results import Results

pytestmark = pytest.mark.slow

GIGABYTE = 2**30
# The tasks are the same, so scores differ only by the training or the encoders that a fault costs.
TOLERANCE = 0.02


def config(names, batches=16, **settings):
    return faults.config(names, batches, **{"tasks": 3, "time_budget": 90} | settings)


def one_worker(batches=40, **settings):
    return config("a", batches, tasks=10, **settings)


@pytest.fixture(scope="session")
def fault_free(shared):
    """Gives the score of a config's run with no faults, to compare with."""

    def score(settings):
        def run(folder):
            assert scored(Trouble(folder, settings).start()) > 0.4  # Chance is 0.

        folder = shared(f"fault_free_{zlib.crc32(repr(settings).encode())}", run)
        return pytest.approx(Results.load(folder / "out/scoring").score()[0], abs=TOLERANCE)

    return score


def scored(run):
    assert run.finish() == 0, run.printed
    assert not run.survivors() and not run.litter()
    return Results.load(run.folder / "out/scoring").score()[0]


def statuses(run):
    return {name: (w["status"], w.get("restarts", 0)) for name, w in run.report["workers"].items()}


def test_workers_that_break_in_training_restart_from_their_best_weights(tmp_path, fault_free):
    kinds = {"a": "kill", "b": "spin", "c": "nan", "d": "raise"}
    cues = {name: [kind, "training", 1] for name, kind in kinds.items()}
    run = Trouble(tmp_path, config("abcd"), cues).start()
    assert scored(run) == fault_free(config("abcd"))
    assert statuses(run) == dict.fromkeys("abcd", ("trained", 1))
    assert all(worker["batches"] == 16 for worker in run.report["workers"].values())
    page = (tmp_path / "out/scoring/detailed_results.html").read_text()
    for account in (run.printed, (run.ingestion / "logs/events.txt").read_text(), page):
        for cause in ("ended with status -9", "gave no answer", "loss was nan", "d broke on cue"):
            assert cause in account


def test_faults_in_the_other_phases_cost_only_their_own_part(tmp_path, fault_free):
    cues = {
        "a": ["hang", "starting", 1],
        "b": ["kill", "planning", 1],
        "c": ["nan", "meta-testing", None],
        "d": ["raise", "meta-testing", None],
        "decoder": ["raise", "ensembling", None],
    }
    run = Trouble(tmp_path, config("abcd"), cues).start()
    assert scored(run) == fault_free(config("abcd"))
    assert list(statuses(run).values()) == [("trained", 1)] * 2 + [("trained", 0)] * 2
    for note in (
        "a was lost while starting: it did nothing",
        "b was lost while planning",
        "simply fused, since choosing the ensemble failed",
        "goes on without c. The encoder of c gave features that are not numbers",
        "goes on without d. The encoder of d raised RuntimeError",
    ):
        assert note in run.printed


@pytest.mark.parametrize("phase", ["starting", "training"])
def test_with_every_worker_lost_the_pretrained_encoders_answer(tmp_path, fault_free, phase):
    run = Trouble(tmp_path, one_worker(), {"a": ["kill", phase, None]}).start()
    assert scored(run) == fault_free(one_worker())
    assert statuses(run) == {"a": ("lost", 2)}
    assert "No worker could train, so the pretrained encoders answer." in run.report["notes"]


def test_short_memory_means_fewer_workers_and_smaller_batches(tmp_path, fault_free):
    """A whole batch would take 3.2 GB."""
    cues = {"a": ["greed", "training", 3]}
    # A longer budget gives more patience with the batch that fills the memory.
    settings = config("abcd", time_budget=400)
    # An encoder with no worker is not whitened either, so the run to compare with must not be.
    for name in "bcd":
        settings["workers"][name]["whitening_images"] = 0
    run = Trouble(tmp_path, settings, cues, memory_bytes=2 * GIGABYTE).start()
    assert scored(run) == fault_free(settings)
    assert statuses(run)["a"] == ("trained", 0) and statuses(run)["d"][0] == "no memory to train"
    assert Results.load(tmp_path / "out/scoring").peak_memory < 2.4 * GIGABYTE  # With libraries.


def test_an_error_in_the_harnesss_generator_reaches_the_user(tmp_path):
    data = shutil.copytree(SAMPLE, tmp_path / "data")
    name = json.loads((data / "info/meta_splits.txt").read_text())["meta-train"][0]
    for image in (data / name / "images").iterdir():
        image.write_text("no image")
    run = Trouble(tmp_path, config("a")).start(data)
    assert run.finish() == 1 and not run.survivors()
    assert "cannot be read as an image" in run.printed and "Traceback" not in run.printed


def from_scratch(batches):
    """Its later weights count as better, so checkpoints are written."""
    settings = config("a", batches, tasks=40)
    settings["workers"]["a"]["pretrained"] = False
    return settings


def test_an_interrupted_run_ends_at_once_and_resumes_where_it_was(tmp_path, fault_free):
    run = Trouble(tmp_path, from_scratch(batches=400))
    checkpoint = run.ingestion / "logs/checkpoints/a.safetensors"

    def interrupt(condition, action, status):
        assert run.start("--resume").until(condition), run.printed
        start = time.monotonic()
        action()
        assert run.finish() == status
        assert not run.survivors(5 - (time.monotonic() - start)) and time.monotonic() - start < 5
        assert load_weights(checkpoint)

    def answered(count):
        return (run.ingestion / f"task_{count}.predict").exists

    interrupt(checkpoint.exists, lambda: run.process.send_signal(signal.SIGINT), 130)
    interrupt(lambda: "carries on from its" in run.printed, lambda: run.controller.kill(), 1)
    interrupt(answered(5), lambda: run.process.terminate(), 143)
    assert run.report["workers"]["a"]["curve"][0]["batches"] >= 100
    first = (run.ingestion / "task_1.predict").stat().st_mtime_ns
    last = max(run.ingestion.glob("task_*"), key=lambda path: path.stat().st_mtime_ns)
    whole = np.loadtxt(last)
    last.write_text(last.read_text()[:50])  # As after a power cut.

    assert run.start("--resume", "--seed", 1).finish() == 1 and "had another seed" in run.printed
    assert scored(run.start("--resume")) == fault_free(from_scratch(batches=400))
    assert (run.ingestion / "task_1.predict").stat().st_mtime_ns == first
    np.testing.assert_allclose(np.loadtxt(last), whole, atol=0.02)
    assert run.report["workers"]["a"]["batches"] == 400 and "planning" not in run.printed


SLOW_SUBMISSION = """
import pathlib, time, numpy
class MyMetaLearner:
    def __init__(self, *_): pass
    def meta_fit(self, *_):
        pathlib.Path("trained").touch(exist_ok=False)
        return MyLearner()
class MyLearner:
    save = load = lambda self, path: None
    def fit(self, support): return self
    def predict(self, query):
        time.sleep(0.2)
        return numpy.zeros(len(query))
"""


def test_anybodys_zip_resumes_and_a_killed_command_leaves_no_unpacked_copy(tmp_path):
    with zipfile.ZipFile(tmp_path / "entry.zip", "w") as archive:
        archive.writestr("wrapper/model.py", SLOW_SUBMISSION)
    run = Trouble(tmp_path, {"extends": "fast", "tasks": 3}).start("--submission", "entry.zip")
    assert run.until((run.ingestion / "task_2.predict").exists)
    run.process.kill()
    assert run.finish() and not run.survivors() and not list((tmp_path / "tmp").iterdir())
    assert scored(run.start("--submission", "entry.zip", "--resume")) == pytest.approx(0)


def test_a_full_disk_is_a_clear_error_and_leaves_no_half_file(tmp_path):
    run = Trouble(tmp_path, from_scratch(batches=8)).start(full_disk=True)
    assert run.finish() == 1
    assert "a.safetensors: File too large. Free some space." in run.printed.splitlines()[-1]
    assert "The checkpoint of a was not saved" in run.printed
    assert not run.litter() and not list(run.ingestion.rglob("*.safetensors"))
    assert not (run.ingestion / "model/learner.json").exists()


def test_the_budget_holds_when_the_machine_slows_down(tmp_path, fault_free):
    run = Trouble(tmp_path, one_worker(10**5, time_budget=50)).start()
    assert run.until(lambda: "a: training" in run.printed), run.printed
    run.halve_speed()
    assert scored(run) == fault_free(one_worker()) and run.seconds < 50
    assert "Time ran out for a" in run.printed
