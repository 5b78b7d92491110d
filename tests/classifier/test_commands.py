"""What `fit`, `add` and `evaluate` promise beyond the estimator."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from helpers import digits

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.cli.photos import add, evaluate, fit
from metadelta.system.locks import locked


def folder(name, classes, rows):
    for file, label in zip(*digits(classes, rows), strict=True):
        Path(name, label).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, Path(name, label, f"{name}{file.name}"))
    return Path(name)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text("workers: {s: {encoder: strokes}}")
    fit(folder("train", [0, 1], range(3)), Path("model"), config=Path("c.yaml"))
    return Path("model")


def test_evaluate_leaves_out_the_examples_under_any_name(model, capsys):
    evaluate(model, folder("test", [0, 1], range(1, 8)))
    printed = capsys.readouterr().out
    assert "Left out 4 images that the model was fitted on" in printed and "of 10 images" in printed
    with pytest.raises(MetaDeltaError, match="fitted on all 6 images"):
        evaluate(model, Path("train"))


def test_two_adds_at_once_both_count(model, monkeypatch):
    save = FewShotClassifier.save
    monkeypatch.setattr(FewShotClassifier, "save", lambda *a: (time.sleep(0.2), save(*a)))
    monkeypatch.setattr("metadelta.cli.counting.counting", lambda *_: nullcontext(lambda _: None))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(add, [model] * 2, [folder("a", [2], [0]), folder("b", [3], [0])]))
    assert len(FewShotClassifier.load(model).classes_) == 4


def test_fit_refuses_an_output_that_is_being_written(model):
    with locked(model), pytest.raises(MetaDeltaError, match="Another command is writing"):
        fit(Path("train"), model, config=Path("c.yaml"), overwrite=True)


def test_fit_keeps_to_the_time_budget_of_a_config():
    Path("quick.yaml").write_text("{extends: c.yaml, time_budget: 0.01}")
    with pytest.raises(MetaDeltaError, match="too small"):
        fit(Path("train"), Path("other"), config=Path("quick.yaml"))
