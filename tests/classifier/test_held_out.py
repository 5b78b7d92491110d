"""What a model says of itself must hold for images that it has not seen."""

import math

import numpy as np
import pytest
import torch
from helpers import blobs, digits

from metadelta import FewShotClassifier
from metadelta.budget.timer import Timer
from metadelta.classifier import held_out
from metadelta.classifier.evaluation import Evaluation
from metadelta.classifier.examples import Examples, embed
from metadelta.classifier.head import fit_head
from metadelta.config import DecoderConfig
from metadelta.data.io.chunks import read_together
from metadelta.decoders import build_inductive_decoder
from metadelta.features import Features
from metadelta.learner import Learner


def examples_of(vectors, labels):
    blanks, trained_on = [""] * len(labels), torch.zeros(len(labels), dtype=torch.bool)
    return Examples(Features.of(*vectors.chunk(2, dim=1)), labels, blanks, blanks, trained_on)


def head_of(vectors, labels, decoder="self_training"):
    return fit_head(examples_of(vectors, labels), Learner.fused({}, DecoderConfig(decoder)))


def refitted(model, images, labels, row, **options):
    others = np.arange(len(labels)) != row
    model.fit([images[r] for r in np.flatnonzero(others)], np.array(labels)[others], **options)
    pixels = read_together([images[row]], model.model_.input_shape)
    return model.model_.head.scores(embed(model.model_.learner, pixels))[0]


@pytest.mark.parametrize("unlabelled", [False, True])
@pytest.mark.parametrize("decoder", ["gaussian_ridge", "ridge"])
def test_vectors_score_as_when_really_refitted_without_each(decoder, unlabelled, tmp_path):
    (tmp_path / "c.yaml").write_text(f"{{extends: vectors, decoder: {{name: {decoder}}}}}")
    labels = np.arange(3).repeat([2, 3, 7])
    rows, model = blobs(labels, 1), FewShotClassifier(config=tmp_path / "c.yaml")
    extra = blobs(labels[::2], 2) if unlabelled else None
    claimed = model.fit(rows, labels, extra).model_.head.held_out.scores
    real = [refitted(model, rows, labels, row, unlabelled=extra) for row in range(len(labels))]
    torch.testing.assert_close(claimed, torch.stack(real).float(), atol=2e-3, rtol=0)


@pytest.mark.parametrize("decoder", ["self_training", "prototypes"])
def test_images_score_as_when_really_refitted_without_each(decoder, tmp_path):
    (tmp_path / "c.yaml").write_text(
        f"precision: float32\ndecoder: {{name: {decoder}}}\nworkers: {{s: {{encoder: strokes}}}}"
    )
    (files, labels), model = (
        digits(range(3), range(2)),
        FewShotClassifier(config=tmp_path / "c.yaml"),
    )
    claimed = model.fit(files, labels).model_.head.held_out.scores
    real = torch.stack([refitted(model, files, labels, row) for row in range(len(labels))])
    torch.testing.assert_close(claimed, real, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("counts", "unlabelled"), [([3] * 5, 0), ([5] * 5, 0), ([10] * 5, 40), ([2, 3, 5, 9, 20], 0)]
)
def test_noise_scores_no_better_than_chance(counts, unlabelled):
    shown = torch.arange(5).repeat_interleave(torch.tensor(counts))
    labels, recalls = torch.cat([shown, torch.full([unlabelled], -1)]), []
    for seed in range(4):
        noise = 1 + torch.randn(len(labels), 600, generator=torch.Generator().manual_seed(seed))
        right = head_of(noise, labels).held_out.scores.argmax(1) == shown
        recalls.append(shown.bincount(right.double()) / shown.bincount())
    assert torch.stack(recalls).mean() < 0.3


@pytest.mark.parametrize("name", ["ridge", "gaussian_ridge"])
def test_the_closed_form_for_large_fits_agrees_with_refitting(name):
    labels, random = torch.arange(1100) % 4, torch.Generator().manual_seed(0)
    vectors = 0.8 * torch.eye(60)[labels] + torch.randn(1100, 60, generator=random)
    examples, decoder = examples_of(vectors, labels), build_inductive_decoder(DecoderConfig(name))
    scores = held_out.score_held_out(decoder, examples, Timer(math.inf), by_profiles=True).scores
    for row in (0, 501):
        others = torch.arange(1100) != row
        real = decoder.fit(examples.features[others], labels[others]).scores(
            examples.features[[row]]
        )
        torch.testing.assert_close(scores[row], real[0].float(), atol=0.015, rtol=0)


@pytest.mark.parametrize("shots", [2, 5])
def test_confidence_and_the_threshold_hold_for_new_images(shots):
    random, outcomes, rejected = torch.Generator().manual_seed(0), [], []
    labels, truth = (torch.arange(6).repeat(n) for n in (shots, 30))
    for _ in range(25):
        centres = 0.35 * torch.randn(6, 120, generator=random)
        shown, new = (
            centres[y] + torch.randn(len(y), 120, generator=random) for y in (labels, truth)
        )
        head = head_of(shown, labels)
        scores, familiarity = head.judge(examples_of(new, truth).features)
        confidence, predicted = head.probabilities(scores).max(1)
        outcomes.append((truth, predicted, confidence))
        rejected.append((familiarity < head.calibration.unknown_below).double().mean())
    outcome = Evaluation(*map(np.concatenate, zip(*outcomes, strict=True)))
    assert outcome.by_threshold()[0.9][1] > 0.9
    assert 0.02 < np.mean(rejected) < 0.08


@pytest.fixture
def perceptron(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "workers: {p: {encoder: perceptron, training: {stages: null, learning_rate: 1e-3}}}"
    )
    return FewShotClassifier(config=tmp_path / "c.yaml", adapt="classes")


def test_an_encoder_that_memorises_noise_is_cross_fitted(perceptron):
    noise, labels = np.random.default_rng(0).normal(size=(60, 30)), np.arange(60) % 4
    assert perceptron.fit(noise, labels).score(noise, labels) > 0.9
    assert np.mean([c.accuracy for c in perceptron.review().classes]) < 0.4
    assert perceptron.predict_proba(noise[::-1, ::-1]).max(1).mean() < 0.5


def test_after_adding_only_what_no_encoder_trained_on_is_judged(perceptron):
    labels = np.arange(3).repeat(9)
    rows = blobs(labels, 1)
    calibration = perceptron.fit(rows, labels).model_.head.calibration
    assert min(c.accuracy for c in perceptron.review().classes) > 0.5
    perceptron.add(np.vstack([rows[:3], blobs([3] * 4, 2)]), [0, 0, 0, 3, 3, 3, 3])
    assert [c.accuracy is None for c in perceptron.review().classes] == [True, True, True, False]
    assert perceptron.model_.head.calibration == calibration


def test_with_no_time_to_cross_fit_nothing_is_claimed(perceptron, monkeypatch):
    monkeypatch.setattr("metadelta.classifier.fitting._FOLD_TIME_MARGIN", 1e9)
    labels = np.arange(3).repeat(4)
    review = perceptron.set_params(time_budget=100).fit(blobs(labels, 1), labels).review()
    assert [c.accuracy for c in review.classes] == [None] * 3 and not review.mislabelled
