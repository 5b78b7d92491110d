"""`run`, a bundle, `fit`, `predict` and `pretrain`, from start to end."""

import json
import math
import os
import pickle
import runpy
import shutil
import time
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gpu.cards import Cards
from gpu.learners import IMAGES, LABELS, answer
from helpers import SAMPLE, TEST, TRAIN, digits, metadelta
from typer.testing import CliRunner

from benchmarks import gpu as benchmark
from metadelta import FewShotClassifier
from metadelta.budget.timer import Timer
from metadelta.cli.app import app
from metadelta.config import (
    Adaptation,
    Config,
    Lifelong,
    Plan,
    Training,
    View,
    WorkerConfig,
    WorkerPlan,
)
from metadelta.data.pool import LabelledImages
from metadelta.data.run_context import RunContext, TestSize
from metadelta.encoders import build_encoder
from metadelta.harness.scoring.results import Results
from metadelta.packaging.bundle import pack_submission
from metadelta.runtime.checkpoints import Checkpoints
from metadelta.runtime.controller import Controller
from metadelta.runtime.run_log import RunLog
from metadelta.runtime.workers.cluster import LocalCluster
from metadelta.runtime.workers.worker import Worker
from metadelta.submission.origin import BUNDLE_PACKAGE

VIEWS = (View(32),)
TAIL = Training("cosine", 1, tuned_weight=1, classes=4, images=2, rounds=1, tokens=2)


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_run_on_four_cards_with_one_broken_scores_as_the_cpu_run(tiny_run, tmp_path):
    config, environment = tiny_run[0] / "ingestion/model/config.yaml", Cards(4, 1).environment()
    metadelta("run", "--out", tmp_path, "--config", config, env=os.environ | environment)
    report, usual = (
        json.loads((out / "ingestion/logs/report.json").read_text())
        for out in (tmp_path, tiny_run[0])
    )
    workers = list(report["workers"].values())
    assert [each["place"] for each in workers] == ["cuda:0", "cuda:2", "cuda:3", "cuda:0"]
    assert [w["batches"] for w in workers] == [w["batches"] for w in usual["workers"].values()]
    assert [note.split(":")[1] for note in report["notes"]] == ["1 cannot be used"]
    # The CPU resizes in whole numbers and a card in floats, so the pixels differ a little.
    score, expected = (Results.load(out / "scoring").score()[0] for out in (tmp_path, tiny_run[0]))
    assert score == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_a_bundle_trains_and_answers(gpu, workers_in_threads, monkeypatch, tmp_path):
    worker = WorkerConfig("conv4", levels=((View(16),),), training=Training(stages=None, classes=2))
    plan = Plan({"a": WorkerPlan((View(16),), batches=6)}, 2, 60, 4)
    with zipfile.ZipFile(tmp_path / "entry.zip", "w") as archive:
        pack_submission(archive, Config({"a": worker}, plan=plan), TestSize(1, 36, 36))
    shutil.unpack_archive(tmp_path / "entry.zip", tmp_path / "entry")
    monkeypatch.syspath_prepend(tmp_path / "entry")
    model = runpy.run_path(str(tmp_path / "entry/model.py"))
    workers_in_threads(BUNDLE_PACKAGE)
    # A bundle's time runs from the start of its process.
    monkeypatch.setattr(f"{BUNDLE_PACKAGE}.submission.origin.process_start_time", time.time)

    part, losses = (IMAGES / 255, LABELS, LABELS), []
    tasks = [SimpleNamespace(dataset=name, support_set=part, query_set=part) for name in "ab"]
    logger = SimpleNamespace(logs_dir=tmp_path, log=lambda *entry: losses.append(entry[2]))
    trained = model["MyMetaLearner"](4, 4, logger).meta_fit(lambda _: iter(tasks), None)
    trained.save(tmp_path / "model")
    learner = model["MyLearner"]()
    learner.load(tmp_path / "model")
    probabilities = learner.fit((*(each[:8] for each in part), 4, 2)).predict(part[0][8:])
    assert any(losses) and (probabilities.argmax(1) == LABELS[8:].numpy()).mean() > 0.9
    assert "tf32: false" in (tmp_path / "model/config.yaml").read_text()  # A card has computed.


def meta_train(devices, before=lambda: None):
    """Tune one tail and one deep copy, whiten both and try adaptation. Return the record too."""
    adaptation = Adaptation(steps=1, images=8)
    workers = {
        "vit": WorkerConfig("test_vit", levels=(VIEWS,), training=TAIL),
        "resnet": WorkerConfig(
            "test_resnet", levels=(VIEWS,), training=TAIL, adaptation=adaptation
        ),
    }
    own = {name: WorkerPlan(VIEWS, 32, batches=3, deep=name == "resnet") for name in workers}
    config = Config(workers, devices=devices, precision="float32", plan=Plan(own, 2, 72, 4, 2))
    context = RunContext(None, TestSize(1, 72, 72), "cross-domain", 32, True, 0)
    record, lots = {}, [LabelledImages(str(n), IMAGES.roll(n, 3), LABELS) for n in range(2)]
    run_log, cluster = RunLog(Logger(record)), LocalCluster(devices)
    checkpoints = Checkpoints(None, run_log, resume=False)
    before()
    controller = Controller(config, context, Timer.of(200), cluster, run_log, checkpoints, seeded)
    return controller.meta_train(iter(lots))[0], record


def seeded(worker, seed):
    return build_encoder(replace(worker, pretrained=False), seed)


class Logger:
    def __init__(self, record):
        self.report = record.update

    def log(self, *entry):
        pass


@pytest.mark.slow
def test_tails_are_tuned_as_on_the_cpu(gpu, workers_in_threads):
    (learner, record), (expected, usual) = meta_train(("0",)), meta_train(("cpu",))
    assert not record["notes"] and set(record["gains"]["added"]) == {"vit", "resnet"}
    assert record["gains"]["steps"] == pytest.approx(usual["gains"]["steps"], abs=0.02)
    for name, worker in record["workers"].items():
        assert worker["batches"] == 3
        loss = usual["workers"][name]["curve"][-1]["loss"]
        assert worker["curve"][-1]["loss"] == pytest.approx(loss, rel=0.02)
    assert "with" in record["adaptation"]
    np.testing.assert_allclose(answer(learner), answer(expected), atol=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The GPU")
@pytest.mark.parametrize("fault", ["broken", "short"])
def test_the_worker_of_a_card_that_fails_moves_to_another(simulate, workers_in_threads, fault):
    cards = simulate(2, short_bytes=2000)
    learner, record = meta_train((), before=lambda: setattr(cards, fault, 1))
    workers = record["workers"].values()
    assert [(w["place"], w["batches"]) for w in workers] == [("cuda:0", 3)] * 2
    assert "restarts from its best weights, on cuda:0" in record["notes"][0]
    assert answer(learner).shape == (64, 4)


@pytest.mark.parametrize("work", ["embedding", "tail", "training", "deep_training", "adaptation"])
def test_every_kind_of_work_is_timed_on_the_card(simulate, monkeypatch, work):
    monkeypatch.setattr("metadelta.budget.timing._MAX_TIMINGS", 2)
    cards, worker = simulate(gigabytes=1), Worker()
    config = WorkerConfig("test_resnet", False, training=TAIL, adaptation=Adaptation(steps=1))
    worker.open(config, build_encoder(config).state_dict(), "auto", 0, "cuda:0", 1)
    classes = [4] if work.endswith("training") else []
    result = getattr(worker, f"time_{work}")(16, View(16), *classes)
    assert 0 < (result[0] if work == "embedding" else result) < math.inf
    assert cards.counts["synchronisations"] >= 2  # Else only the queueing would be timed.


@pytest.mark.parametrize("device", ["cuda:0", "mps"])
def test_fit_and_predict_answer_as_on_the_cpu(request, simulate, tiny_config, tmp_path, device):
    request.getfixturevalue("gpu") if device != "mps" else simulate(0, mps=True)
    for file, label in zip(*TRAIN, strict=True):
        (tmp_path / "train" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "train" / label)
    models, answers = {}, {}
    for name in ("cpu", device):
        config, model = tmp_path / "config.yaml", tmp_path / name.replace(":", "")
        workers = {"resnet": tiny_config.workers["resnet"]}
        replace(tiny_config, workers=workers, devices=(name,), precision="float32").save(config)
        command("fit", tmp_path / "train", "--out", model, "--config", config)
        answers[name] = [
            row.split(",")[1] for row in command("predict", model, tmp_path / "train").splitlines()
        ]
        models[name] = FewShotClassifier.load(model)
    assert models[device].model_.learner.embedder.device == torch.device(device)
    assert answers[device] == answers["cpu"] and len(answers["cpu"]) == 1 + len(TRAIN[0])
    new = TEST[0][::8]
    np.testing.assert_allclose(*(model.predict_proba(new) for model in models.values()), atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("lifelong", [None, Lifelong(epochs=1, steps=2)])
def test_a_classifier_trains_on_the_card_and_is_pickled_without_it(gpu, tmp_path, lifelong):
    adaptation = Adaptation(steps=2, images=8, always=not lifelong)
    worker = WorkerConfig("strokes", levels=((View(16),),), adaptation=adaptation)
    Config({"a": worker}, precision="float32", lifelong=lifelong).save(tmp_path / "config.yaml")
    answers = []
    for device in ("cpu", "cuda:0"):
        model = FewShotClassifier(config=tmp_path / "config.yaml", device=device)
        model.fit(*digits(range(3), range(4))).add(*digits([3], range(4)))
        answers.append(pickle.loads(pickle.dumps(model)).predict_proba(TEST[0][::8]))
    np.testing.assert_allclose(*answers, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["classes", "histogram"])
def test_pretraining_learns_from_data_that_stay_on_the_card(gpu, objective, tmp_path):
    options = ["--model", "lenet5", "--objective", objective, "--no-flip", "--device", "0"]
    command("pretrain", SAMPLE / "DIGITS", "--out", tmp_path, "--epochs", 8, *options)
    curve = json.loads((tmp_path / "curve.json").read_text())["curve"]
    assert curve[-1]["loss"] < curve[0]["loss"] and curve[-1]["top1"] > 0.3  # Chance is 0.1.


@pytest.mark.slow
def test_the_benchmark_measures_every_phase(gpu, workers_in_threads, capsys):
    scale = replace(benchmark.QUICK, seconds=0.05, tasks=1)
    assert benchmark.report("cuda:0", scale, LocalCluster(["0"]))
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines() if "|" in line][2:]
    assert len(rows) == 6 and all(float(row[2]) > 0 for row in rows)
