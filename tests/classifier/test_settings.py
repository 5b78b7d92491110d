"""Every setting that `fit` is given takes effect, or is refused."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import FIXTURES, blobs, digits

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.config import DecoderConfig, load_config

LABELS = np.arange(3).repeat(5)
ROWS, NEW = blobs(LABELS, 1), blobs(LABELS, 2)
LEARNER = FIXTURES / "learner_v1"

DECODERS = """
import torch

def nearest(support, labels, query, balanced, *, sharpness=10.0):
    closeness = torch.softmax(-sharpness * torch.cdist(query.flat(), support.flat()), dim=1)
    return closeness @ torch.nn.functional.one_hot(labels).float()

def transductive(support, labels, query, balanced):
    answer = nearest(support, labels, query, balanced, sharpness=1)
    return torch.softmax(answer * answer.mean(0), dim=1)

def broken(support, labels, query, balanced):
    return torch.ones(len(query))
"""


@pytest.fixture
def configured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_decoders.py").write_text(DECODERS)

    def make(text, base="vectors", **parameters):
        (tmp_path / "c.yaml").write_text(f"extends: {base}\n{text}")
        return FewShotClassifier(config=tmp_path / "c.yaml", **parameters)

    yield make
    sys.modules.pop("own_decoders", None)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("ridge", "penalty: 1e+1"),
        ("ridge", "sharpness: 2"),
        ("self_training", "penalty: 5"),
        ("self_training", "rounds: 0"),
        ("self_training", "sharpness: 0.5"),
        ("gaussian_ridge", "penalty: 5"),
        ("gaussian_ridge", "bandwidth: 0.5"),
    ],
)
def test_a_decoders_option_changes_the_answers(configured, name, option):
    usual, changed = (
        configured(f"decoder: {{name: {name}, options: {{{options}}}}}")
        .fit(ROWS, LABELS, blobs(LABELS, 3))
        .predict_proba(NEW)
        for options in ("", option)
    )
    assert np.abs(usual - changed).max() > 0.01


@pytest.mark.parametrize(
    ("text", "parameters", "message"),
    [
        ("tasks: 3\nensembles: [vote]", {}, "sets ensembles, tasks, which only 'metadelta run'"),
        ("cache_megabytes: 1", {}, "sets cache_megabytes"),
        ("decoder: {name: mct}", {}, "mct is transductive"),
        ("decoder: {options: {penalti: 1}}", {}, "penalti"),
        ("decoder: {name: self_training, options: {rounds: 2}}", {}, "rounds acts only on unl"),
        ("decoder: {name: 'own_decoders:broken'}", {}, r"of shape \(queries, ways\)"),
        ("workers: {p: {encoder: perceptron}}", {}, "worker p starts from random weights"),
        ("max_workers: 1", {"learner": LEARNER}, "sets max_workers, but the learner"),
        ("", {"image_size": 32}, "vectors, not images"),
    ],
)
def test_what_fit_cannot_use_is_refused(configured, text, parameters, message):
    with pytest.raises(MetaDeltaError, match=message):
        configured(text, **parameters).fit(ROWS, LABELS)


def test_a_learner_takes_a_configs_decoder_but_no_presets_encoders(configured):
    examples = digits(range(2), range(2))
    model = configured("decoder: {name: prototypes}", "default", learner=LEARNER).fit(*examples)
    assert list(model.model_.head.decoder.state) == ["means"]
    with pytest.raises(MetaDeltaError, match="preset fast only chooses encoders"):
        FewShotClassifier("fast", learner=LEARNER).fit(*examples)


def test_a_stated_time_budget_holds_and_that_of_a_run_does_not(configured, tiny_config, tmp_path):
    examples, workers = digits(range(2), range(2)), {"vit": tiny_config.workers["vit"]}
    replace(tiny_config, workers=workers, time_budget=0.01).save(tmp_path / "run.yaml")
    assert len(configured("", "run.yaml").fit(*examples).classes_) == 2
    with pytest.raises(MetaDeltaError, match="too small"):
        configured("time_budget: 0.01", "run.yaml").fit(*examples)


def test_a_saved_config_may_hold_options_for_runs(tmp_path):
    decoder = DecoderConfig("self_training", {"rounds": 3})
    replace(load_config("vectors"), decoder=decoder, tasks=3).save(tmp_path / "run.yaml")
    assert (
        FewShotClassifier(config=tmp_path / "run.yaml").fit(ROWS, LABELS).score(NEW, LABELS) > 0.7
    )


def test_a_decoder_of_ones_own_is_fitted_reviewed_saved_and_trusted(configured):
    model = configured("decoder: {name: 'own_decoders:nearest', options: {sharpness: 2}}")
    model.fit(ROWS, LABELS).save("model")
    assert model.score(NEW, LABELS) > 0.6 and model.score(ROWS, LABELS) == 1
    assert 0.4 < np.mean([c.accuracy for c in model.review().classes]) < 1
    with pytest.raises(MetaDeltaError, match="needs the code 'own_decoders:nearest'"):
        FewShotClassifier.load("model")
    loaded = FewShotClassifier.load("model", ["own_decoders:nearest"])
    np.testing.assert_array_equal(loaded.predict_proba(NEW), model.predict_proba(NEW))
    assert loaded.add(ROWS[:1] + 1e3, [7]).predict(ROWS[:1] + 1e3).tolist() == [7]
    with pytest.raises(MetaDeltaError, match="no use for unlabelled"):
        model.fit(ROWS, LABELS, NEW)


def test_no_decoder_can_make_an_answer_depend_on_the_batch(configured):
    model = configured("decoder: {name: 'own_decoders:transductive'}").fit(ROWS, LABELS)
    np.testing.assert_array_equal(model.predict_proba(NEW)[:2], model.predict_proba(NEW[:2]))
