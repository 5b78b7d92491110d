"""A model asks its dear encoders only about the images that the cheap ones are not sure of."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TEST, TRAIN, digits

from metadelta import FewShotClassifier
from metadelta.classifier.cascade import safe_margin

CONFIG = """
precision: float32
workers:
  last: {encoder: strokes, levels: [[{size: 48}]], weight: 2}
  first: {encoder: strokes, levels: [[{size: 16}]], cascade_stage: 1}
  second: {encoder: strokes, levels: [[{size: 24}]], cascade_stage: 2}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "cascade.yaml").write_text(CONFIG)
    return tmp_path / "cascade.yaml"


@pytest.fixture
def model(config):
    return FewShotClassifier(config=config).fit(*TRAIN)


def embedded_for(model, images):
    counts = model.model_.learner.embedder.images_embedded
    counts.clear()
    model.predict(images)
    return [counts[name] for name in ("first", "second", "last")]


def test_each_stage_sees_fewer_images_and_few_labels_change(model):
    first, second, last = embedded_for(model, TEST[0])
    assert len(TEST[0]) == first > second > last > 0
    labels = model.predict(TEST[0])
    model.model_ = replace(model.model_, head=replace(model.model_.head, stages=()))
    assert embedded_for(model, TEST[0]) == [len(TEST[0])] * 3
    assert (labels == model.predict(TEST[0])).mean() > 0.97


def test_an_answer_is_the_same_alone_among_others_and_from_all_its_features(model):
    images = TEST[0][::5]
    for method in (model.predict_proba, model.score_samples):
        together = method(images)
        np.testing.assert_allclose(together, method(model.embed(images)), atol=5e-3)
        np.testing.assert_allclose(together, [method([image])[0] for image in images], atol=1e-4)


def test_no_early_stage_calls_an_image_unknown(model):
    head, strangers = model.model_.head, torch.rand(20, 3, 32, 32).numpy()
    features = model.embed([*TEST[0], *strangers])
    for stage in head.stages:
        _, familiarity, is_sure = stage.judge(features.only(stage.settings.blocks))
        assert familiarity.min() < head.calibration.unknown_below <= familiarity[is_sure].min()


def test_the_stages_are_saved_and_follow_an_edit(model, config, tmp_path):
    model.save(tmp_path / "model")
    loaded = FewShotClassifier.load(tmp_path / "model")
    assert embedded_for(loaded, TEST[0]) == embedded_for(model, TEST[0])
    assert (loaded.predict_proba(TEST[0]) == model.predict_proba(TEST[0])).all()
    loaded.remove(classes=[TRAIN[1][-1]])
    fresh = FewShotClassifier(config=config).fit(*digits(range(5), range(6)))
    assert len(loaded.model_.head.stages) == 2
    np.testing.assert_allclose(*(m.predict_proba(TEST[0]) for m in (loaded, fresh)), atol=1e-3)


def test_calibrating_changes_no_label(model):
    before = model.predict(TEST[0])
    model.calibrate(TEST[0][::2], TEST[1][::2], others=torch.rand(6, 3, 32, 32).numpy())
    assert (model.predict(TEST[0]) == before).all()


def test_with_nothing_held_out_every_encoder_sees_every_image(config):
    model = FewShotClassifier(config=config).fit(*digits(range(6), [0]))
    assert embedded_for(model, TEST[0][:9]) == [9, 9, 9]


def test_the_margin_follows_what_the_later_encoders_do_to_the_two_leaders():
    early = torch.tensor([[0.9, 0.5, 0.0]] * 3)
    assert safe_margin(early, early + torch.tensor([0.2, 0.2, 0.7])) == pytest.approx(0, abs=1e-6)
    assert safe_margin(early, early - torch.tensor([0.1, 0.0, 0.0])) == pytest.approx(0.26)
