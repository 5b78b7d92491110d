"""Calibration on held-out images, and the `unknown` score that it sets a threshold on."""

import numpy as np
import pytest
import torch
from helpers import blobs, digits
from sklearn.metrics import roc_auc_score

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.classifier.profiles import fit_profiles
from metadelta.features import Features

FEW, MANY = (np.arange(3).repeat(count) for count in (10, 150))
HELD_OUT, NEW = (blobs(MANY, seed, 2) for seed in (2, 3))


@pytest.fixture
def model():
    """Its examples are as alike as photos that were shot together, which flatters it."""
    return FewShotClassifier().fit(blobs(FEW, 1, 0.8), FEW)


def calibration(model):
    return model.model_.head.calibration


def rejected(model, images):
    return np.mean(model.predict(images, unknown=-1) == -1)


def test_held_out_images_correct_a_flattered_model(model):
    labels, before = model.predict(NEW), model.evaluate(NEW, MANY).calibration_error()
    assert rejected(model, NEW) > 0.2
    model.calibrate(HELD_OUT, MANY)
    assert 0.02 < rejected(model, NEW) < 0.08 and (model.predict(NEW) == labels).all()
    assert model.evaluate(NEW, MANY).calibration_error() < before


def test_others_move_the_threshold_to_where_it_tells_them_apart(model):
    known, others = blobs(MANY, 2, 1), blobs([3] * 300, 4, 1)

    def errors():
        return rejected(model, blobs(MANY, 3, 1)) + 1 - rejected(model, blobs([3] * 300, 5, 1))

    model.calibrate(known, MANY)
    alone = errors()
    model.calibrate(known, MANY, others)
    assert errors() < alone


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        (lambda model: model.add(blobs([3] * 5, 4), [3] * 5), MANY),
        (lambda model: model.add(HELD_OUT[:9], MANY[:9]), MANY),
        (lambda model: model.rename({0: 2}), np.where(MANY == 0, 2, MANY)),
        (lambda model: model.remove(classes=[0]), MANY),
    ],
)
def test_a_saved_and_changed_model_is_calibrated_on_the_same_images(
    model, change, labels, tmp_path
):
    model.save(tmp_path / "plain")
    model.calibrate(HELD_OUT, MANY).save(tmp_path / "calibrated")
    first, later = (FewShotClassifier.load(tmp_path / name) for name in ("calibrated", "plain"))
    assert calibration(first) == calibration(model) != calibration(later)
    kept = np.isin(labels, change(later).classes_)
    later.calibrate(HELD_OUT[kept], labels[kept])
    assert vars(calibration(change(first))) == pytest.approx(vars(calibration(later)), rel=1e-4)
    assert first.model_.calibration_set.keys == later.model_.calibration_set.keys


def test_a_calibration_that_has_lost_its_images_is_dropped_with_a_warning(model):
    model.calibrate(HELD_OUT[:5], MANY[:5])
    with pytest.warns(UserWarning, match="calibrated on its examples again"):
        model.remove(images=HELD_OUT[:2])
    assert model.model_.calibration_set is None


def test_a_class_that_the_model_lacks_is_refused(model):
    with pytest.raises(MetaDeltaError, match="does not have these classes"):
        model.calibrate(HELD_OUT, MANY + 1)


def test_familiarity_tells_other_digits_apart_better_than_the_scores(strokes_config):
    model = FewShotClassifier(config=strokes_config).fit(*digits(range(3), range(10)))
    features = model.embed(digits(range(6), range(10, 28))[0])
    scores, familiarity = model.model_.head.judge(features)
    known = np.arange(len(features)) < len(features) / 2
    assert roc_auc_score(known, familiarity) > roc_auc_score(known, scores.amax(1))


def test_a_class_of_one_image_is_not_taken_for_unknown_beside_large_ones():
    random = torch.Generator().manual_seed(0)
    centres, labels = torch.randn(8, 500, generator=random), torch.arange(8)

    def features(classes):
        return Features.of(centres[classes] + torch.randn(len(classes), 500, generator=random))

    shown = labels.repeat_interleave(torch.tensor([1] + [20] * 7))
    profiles = fit_profiles(features(shown), shown)
    means = profiles.familiarity(features(labels.repeat(50))).view(50, 8).mean(0)
    assert means[0] > means[1:].mean() - 0.05
