import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import DIGITS, FIXTURES, digits
from scipy import stats
from typer.testing import CliRunner

from metadelta import MetaDeltaError, benchmark
from metadelta.benchmarking import scoring
from metadelta.benchmarking.encoding import embed_once
from metadelta.benchmarking.methods import BASELINES
from metadelta.benchmarking.tasks import draw_tasks
from metadelta.cli.app import app
from metadelta.data.io.chunks import read_together
from metadelta.data.tasks import TaskShape
from metadelta.decoders.prototypes import Prototypes, prototypes
from metadelta.learner import load_learner

LABELS = np.arange(120) % 6
VECTORS = 2 * np.eye(10)[LABELS] + np.random.default_rng(0).normal(size=(120, 10))
IMAGES = digits(range(5), range(12))
SMALL = {"ways": 3, "shots": (1, 2), "queries": 4, "tasks": 6}


def on_vectors(**settings):
    return benchmark(VECTORS, LABELS, **SMALL | settings)


def test_accuracies_intervals_and_differences_are_those_of_a_plain_loop():
    def always_first(support, labels, query, balanced):
        return torch.eye(3)[[0] * len(query)]

    first, second = on_vectors(methods=["mct", always_first], shots=2, seed=4).rows
    [nearest] = on_vectors(methods="protonet", shots=2, seed=4).rows
    dataset, expected = replace(DIGITS, labels=LABELS, class_names="abcdef"), []
    for task in draw_tasks(dataset, TaskShape(3, 2, 4), 6, seed=4, skewed=False):
        means = [VECTORS[task.support[task.support_labels == way]].mean(0) for way in range(3)]
        distances = np.linalg.norm(VECTORS[task.query, None] - means, axis=2)
        expected.append(100 * np.mean(distances.argmin(1) == task.query_labels))
    interval = stats.t.ppf(0.975, 5) * stats.sem(expected)
    assert (nearest.accuracy, nearest.interval) == pytest.approx((np.mean(expected), interval))
    assert second.difference == pytest.approx(100 / 3 - first.accuracy)
    assert second.difference_interval == pytest.approx(first.interval)


def test_every_method_beats_chance_and_ours_is_in_both_settings():
    result = on_vectors()
    assert min(row.accuracy for row in result.rows) > 40
    settings = [row[:2] for row in result.table()[1:]]
    assert settings[0] == ["metadelta", "inductive"] and settings[4] == [
        "metadelta",
        "transductive",
    ]
    assert [name for name, _ in settings if name != "metadelta"] == list(BASELINES)


@pytest.mark.slow
def test_other_processes_give_the_same_figures(monkeypatch):
    here = on_vectors().rows
    monkeypatch.setattr(scoring, "_FEWEST_TASKS_FOR_PROCESSES", 0)
    monkeypatch.setattr(scoring, "usable_cores", lambda: 2)
    assert on_vectors().rows == here


def test_a_module_sees_each_used_image_once_and_is_left_as_it_was():
    seen = []

    class Pixels(torch.nn.Module):
        def forward(self, images):
            seen.extend(image.numpy().tobytes() for image in images.float())
            return images

    module, methods = Pixels(), {"ours": "metadelta", "mean": Prototypes(), "mine": prototypes}
    result = benchmark(*IMAGES, encoder=module, methods=methods, **SMALL | {"tasks": 2})
    dataset = replace(DIGITS, labels=np.arange(60) // 12, class_names="abcde")
    tasks = [t for n in (1, 2) for t in draw_tasks(dataset, TaskShape(3, n, 4), 2, 93, False)]
    assert len(seen) == len(set(seen)) == len({row for t in tasks for row in t.rows}) < 60
    assert module.training and min(row.accuracy for row in result.rows) > 50
    assert {row[:2] for row in result.rows} >= {("mean", "inductive"), ("mine", "transductive")}


def test_baselines_read_a_learners_last_layer_without_its_whitening():
    learner, shape = load_learner(FIXTURES / "learner_v1"), (3, 32, 32)
    [(name, member)] = learner.members.items()
    assert member.whitening
    ours, last_layer = embed_once(learner, [name], name, IMAGES[0][:4], shape, lambda _: None)
    pixels = read_together(IMAGES[0][:4], shape)
    torch.testing.assert_close(ours[name].flat(), learner.embed(pixels)[name].flat())
    plain = torch.stack([member.encoder(pixels, view)["final"] for view in member.views]).mean(0)
    torch.testing.assert_close(last_layer.flat(), plain, atol=0.05 * plain.max().item(), rtol=0)


@pytest.mark.parametrize("skewed", [False, True])
def test_only_equal_queries_are_said_to_be_balanced(skewed):
    told = set()

    def listener(support, labels, query, balanced):
        told.add(balanced)
        return prototypes(support, labels, query)

    on_vectors(methods=listener, skewed=skewed)
    assert told == {not skewed}


@pytest.mark.parametrize(("queries", "varies"), [(10, True), (18, False)])
def test_skewed_queries_are_new_images_of_the_right_classes(queries, varies):
    dataset = replace(DIGITS, labels=LABELS, class_names="abcdef")
    tasks = draw_tasks(dataset, TaskShape(4, 2, queries), 20, seed=0, skewed=True)
    for task in tasks:
        assert len(set(task.rows)) == 4 * (2 + queries)
        assert (LABELS[task.query] == task.classes[task.query_labels]).all()
    spread = np.std([np.bincount(task.query_labels, minlength=4) for task in tasks])
    assert spread > 3 if varies else spread == 0


def test_names_stay_text_in_every_format(tmp_path):
    result = on_vectors(methods={"=a_b|<i>&\\input{x}\n%": "protonet"})
    for suffix in ("csv", "md", "tex"):
        result.save(tmp_path / f"t.{suffix}")
    assert "\"'=a_b|" in (tmp_path / "t.csv").read_text("utf-8")
    assert r"| =a_b\|\<i>\&\\input{x} % | inductive |" in (tmp_path / "t.md").read_text("utf-8")
    latex = (tmp_path / "t.tex").read_text("ascii")
    assert r"=a\_b\textbar{}\textless{}i\textgreater{}\&\textbackslash{}input\{x\} \% &" in latex
    with pytest.raises(MetaDeltaError, match="exists"):
        result.save(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ways": 7}, "need 7 classes"),
        ({"shots": 17}, "need 21 images a class"),
        ({"shots": 0}, "shots must be"),
        ({"shots": []}, "at least one number"),
        ({"queries": 1.5}, "queries must be"),
        ({"tasks": 10**9}, "tasks must be"),
        ({"methods": "protnet"}, "Unknown method"),
        ({"methods": [lambda *_: 0, lambda *_: 1]}, "Two methods"),
        ({"methods": lambda *_: torch.zeros(12)}, "shape"),
        ({"preset": "fast", "encoder": "resnet18"}, "Leave one out"),
        ({"learner": "a", "image_size": 64}, "own sizes"),
        ({"preset": "fast"}, "Vectors are decoded as they are"),
    ],
)
def test_bad_input_is_refused(settings, message):
    with pytest.raises(MetaDeltaError, match=message):
        on_vectors(**settings)


def test_a_config_takes_effect_or_is_refused(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("extends: fast\ndecoder: {name: mct}")
    ours, theirs = on_vectors(config=file, methods=["metadelta", "mct"], shots=1).rows
    assert ours[1:] == theirs[1:]
    file.write_text("extends: fast\ntasks: 9")
    with pytest.raises(MetaDeltaError, match="sets tasks"):
        on_vectors(config=file)
    file.write_text("workers: {a: {encoder: strokes, adaptation: {steps: 1, always: true}}}")
    with pytest.raises(MetaDeltaError, match="trains on every task"):
        benchmark(*IMAGES, config=file, **SMALL)


@pytest.mark.parametrize("source", ["--encoder=strokes", f"--learner={FIXTURES / 'learner_v1'}"])
def test_the_command_prints_the_table_and_writes_the_csv(source, tmp_path):
    data, out = tmp_path / "data.csv", tmp_path / "out.csv"
    data.write_text("file,label\n" + "".join(f"{f},{c}\n" for f, c in zip(*IMAGES, strict=True)))
    flags = ["--ways=3", "--shots=2", "--queries=4", "--tasks=5"]
    flags += ["--method=metadelta", "--method=tim"]
    arguments = ["benchmark", str(data), source, *flags, f"--out={out}"]
    printed = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    header, *rows = csv.reader(out.read_text().splitlines())
    assert header == ["method", "setting", "ways", "shots", "accuracy", "interval"]
    assert rows[-1][:4] == ["tim", "transductive", "3", "2"]
    assert all(f"{row[4]} ± {row[5]}" in printed and float(row[4]) > 40 for row in rows)
