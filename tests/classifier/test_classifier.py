import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import FIXTURES, SAMPLE, TEST, TRAIN, digits
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.classifier import estimator
from metadelta.classifier.evaluation import Evaluation
from metadelta.config import DecoderConfig, Lifelong
from metadelta.data.datasets import read_dataset
from metadelta.training.lifelong import Session, triplet_loss


@pytest.fixture
def model(fit_config_file):
    return FewShotClassifier(config=fit_config_file)


@pytest.fixture(scope="module")
def fitted(fit_config_file):
    return FewShotClassifier(config=fit_config_file).fit(*TRAIN)


def test_paths_pil_images_and_arrays_get_the_same_answers(fitted):
    files = TEST[0][::20]
    arrays = np.stack([Image.open(file) for file in files])
    expected = fitted.predict_proba(files)
    for images in (
        map(str, files),
        map(Image.open, files),
        arrays,
        arrays[..., 0],
        arrays / 255,
        torch.tensor(arrays).permute(0, 3, 1, 2),
    ):
        np.testing.assert_array_equal(fitted.predict_proba(images), expected)
    assert fitted.score(*TEST) > 0.7


def test_an_answer_does_not_depend_on_the_batch(fitted):
    together = fitted.predict_proba(TEST[0])
    for row in (0, 77):
        np.testing.assert_allclose(fitted.predict_proba(TEST[0][row]), together[[row]], atol=1e-3)
    assert fitted.predict([]).shape == (0,)


def test_several_threads_get_the_answers_that_one_gets(fitted):
    batches = [TEST[0][start::8] for start in range(8)] * 2
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(fitted.predict_proba, batches))
    for answer, batch in zip(answers, batches, strict=True):
        np.testing.assert_array_equal(answer, fitted.predict_proba(batch))


def test_add_refuses_a_label_that_is_almost_a_class(model):
    files, _ = digits(range(3), [0])
    with pytest.raises(MetaDeltaError, match="'Cat' is almost the model's 'cat'"):
        model.fit(files[:2], labels=["cat", "dog"]).add(files[2:], ["Cat"])


@pytest.mark.parametrize(
    "labels", [[30, -1, 7], ["NA", "007", "Größe"], [True, False, True], [0.5, 2.0, 1.5]]
)
def test_one_image_a_class_and_the_users_labels_come_back(model, labels, tmp_path):
    files, _ = digits(range(3), [0])
    model.fit(files, labels).save(tmp_path / "model")
    answers = FewShotClassifier.load(tmp_path / "model").predict(files).tolist()
    assert answers == labels and type(answers[0]) is type(labels[0])


def test_scikit_learn_can_pickle_clone_and_cross_validate(fitted):
    assert pickle.loads(pickle.dumps(fitted)).score(*TRAIN) == fitted.score(*TRAIN)
    fresh = clone(fitted)
    with pytest.raises(NotFittedError):
        fresh.predict(TEST[0])
    assert cross_val_score(fresh, *digits(range(3), range(8)), cv=2).min() > 0.7


def test_adding_equals_fitting_on_everything_and_needs_no_old_image(model, fitted, tmp_path):
    files, labels = digits([5, 1, 2], range(4))
    copies = [shutil.copy(file, tmp_path) for file in files]
    model.fit(copies, labels).save(tmp_path / "model")
    for file in tmp_path.glob("*.png"):
        file.unlink()
    grown = FewShotClassifier.load(tmp_path / "model").add(*digits([0, 3, 4], range(6)))
    grown.add(*digits([5, 1, 2], range(2, 6)))  # Some of these it has seen.
    assert grown.classes_.tolist() == fitted.classes_.tolist()
    np.testing.assert_allclose(
        grown.predict_proba(TEST[0]), fitted.predict_proba(TEST[0]), atol=0.02
    )


def test_relabelling_every_image_renames_a_class(model):
    files, labels = digits(range(2), range(2))
    model.fit(files, labels).add(files[:2], ["one", "one"])
    assert model.classes_.tolist() == ["3", "one"]


def test_a_class_of_few_images_is_not_drowned_by_large_ones(model):
    model.fit(*digits(range(1, 6), range(28))).add(*digits([0], range(2)))
    assert model.score(*digits([0], range(2, 28))) > 0.6


@pytest.mark.slow
def test_unlabelled_images_help_whatever_their_proportions(model):
    def blobs(labels, seed):
        random = np.random.default_rng(seed)
        patterns = np.random.default_rng(0).normal(size=(4, 4, 4, 3))
        coarse = 128 + 25 * (patterns[labels] + 0.9 * random.normal(size=(len(labels), 4, 4, 3)))
        return coarse.clip(0, 255).astype(np.uint8).repeat(8, 1).repeat(8, 2)

    few, skewed, test = (
        np.arange(4).repeat(2),
        np.arange(4).repeat([120, 60, 40, 30]),
        np.arange(4).repeat(50),
    )
    alone = model.fit(blobs(few, 1), few).score(blobs(test, 2), test)
    assert (
        model.fit(blobs(few, 1), few, unlabelled=blobs(skewed, 3)).score(blobs(test, 2), test)
        > alone + 0.03
    )


def test_review_finds_the_wrong_label_and_the_copy(model):
    files, labels = digits([0, 2, 3], range(12))
    labels[0] = labels[-1]
    review = model.fit(
        [*files, Image.open(files[20]), digits([5], [0])[0][0]], [*labels, labels[20], "lone"]
    ).review()
    assert (review.mislabelled[0].image, review.mislabelled[0].looks_like) == (str(files[0]), "1")
    assert (str(files[20]), "image 36") in review.duplicates
    assert [(c.label, c.images) for c in review.classes] == [
        ("1", 11),
        ("5", 13),
        ("7", 13),
        ("lone", 1),
    ]
    assert 0.6 < review.classes[2].accuracy <= 12 / 13 and review.classes[3].accuracy is None


def test_images_of_no_class_can_be_unknown(fitted):
    strangers = read_dataset(SAMPLE / "POLYGONS").files[::10]
    assert (fitted.predict(strangers, unknown="?") == "?").mean() > 0.6
    assert fitted.score_samples(strangers).mean() < fitted.score_samples(TEST[0]).mean()
    assert (fitted.predict(TEST[0], unknown="?") == "?").mean() < 0.3


def test_a_failed_add_or_save_leaves_the_model_whole(model, tmp_path, monkeypatch):
    model.fit(*TRAIN).save(tmp_path / "model")
    before, answers = (tmp_path / "model").read_bytes(), model.predict_proba(TEST[0][:9])
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / name).write_text("no image")
    with pytest.raises(MetaDeltaError, match=r"a\.jpg.*\n.*b\.jpg"):
        model.add([tmp_path / "a.jpg", *TEST[0], tmp_path / "b.jpg"], ["x", *TEST[1], "x"])
    np.testing.assert_array_equal(model.predict_proba(TEST[0][:9]), answers)

    def interrupted(path, content):
        path.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(type(tmp_path), "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == before and not list(tmp_path.glob(".*"))


def test_it_can_start_from_a_meta_trained_learner():
    model = FewShotClassifier(learner=FIXTURES / "learner_v1").fit(*TRAIN)
    assert model.model_.learner.members["resnet"].whitening
    assert model.score(*TEST) > 0.6


def test_the_size_suits_the_images_unless_it_is_given(model):
    def sizes(side, **parameters):
        images = np.random.default_rng(0).integers(
            256, size=(2, side, side // 2, 3), dtype=np.uint8
        )
        fitted = clone(model).set_params(**parameters).fit(images, [0, 1]).model_
        return fitted.image_size, fitted.learner.members["vit"].views[0].size

    assert [sizes(10), sizes(40), sizes(900)] == [(32, 32), (40, 48), (224, 48)]
    assert sizes(900, image_size=64) == (64, 64)


@pytest.mark.slow
def test_a_time_budget_is_planned_for_or_refused(model):
    assert len(model.set_params(time_budget=200).fit(*TRAIN).model_.learner.members) == 3
    with pytest.raises(MetaDeltaError, match=r"too small for 36 images\. Add \d+ s"):
        model.set_params(time_budget=0.5).fit(*TRAIN)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (TRAIN[0][:2], ["a"], "2 images but 1 labels"),
        (TRAIN[0][:2], ["a", "a"], "2 or more classes"),
        (TRAIN[0][:2], ["a", 1], "all text or all numbers"),
        (TRAIN[0][:2], [1, float("nan")], "none missing"),
        (np.zeros((2, 784)), [0, 1], "vectors of 784 numbers, and test_convnext takes images"),
        (np.zeros((2, 5, 5, 5)), [0, 1], r"Image 0 .* shape \(5, 5, 5\)"),
        (TRAIN[0][:4], [0, 1, 0, 1], "up to 3 images"),
    ],
)
def test_bad_input_is_named(model, images, labels, message, monkeypatch):
    monkeypatch.setattr(estimator, "MAX_EXAMPLES", 3)
    with pytest.raises(MetaDeltaError, match=message):
        model.fit(images, labels)


def test_evaluation_by_hand():
    outcome = Evaluation(
        np.array(list("aaab")), np.array(list("abbb")), np.array([1, 0.6, 0.6, 0.85])
    )
    assert [(c["images"], c["recall"]) for c in outcome.by_class()[:2]] == [(3, 1 / 3), (1, 1)]
    assert outcome.confusions() == [(("a", "b"), 2)]
    assert (outcome.by_threshold()[0.5], outcome.by_threshold()[0.7]) == ((1, 0.5), (0.5, 1))
    assert outcome.calibration_error() == pytest.approx((1.2 + 0.15) / 4)


def test_lifelong_losses_by_hand():
    features, labels = torch.tensor([[1.0, 0], [4, 0], [2, 0]]), torch.tensor([5, 5, 9])
    assert triplet_loss(features, labels).item() == pytest.approx(((3 - 1) + (3 - 2)) / 2)
    weight = torch.nn.Parameter(torch.zeros(2))
    session = Session([weight], torch.tensor([[3.0, 4]]), pull=5)
    weight.data += torch.tensor([0.1, -0.2])
    assert session(features, labels).item() == pytest.approx(1.5 + 2 * 0.6 + 5 * 0.3)


@pytest.mark.slow
def test_lifelong_learning_changes_only_the_smallest_tenth(tiny_config, tmp_path):
    worker = tiny_config.workers["resnet"]
    worker = replace(
        worker,
        blocks={"final": 1},
        levels=worker.levels[:1],
        training=replace(worker.training, stages=None, max_batches=20, learning_rate=1e-3),
    )
    replace(
        tiny_config,
        workers={"resnet": worker},
        decoder=DecoderConfig("prototypes"),
        lifelong=Lifelong(steps=3),
    ).save(tmp_path / "fsll.yaml")
    FewShotClassifier(config=tmp_path / "fsll.yaml").fit(*digits(range(4), range(6))).save(
        tmp_path / "model"
    )
    model = FewShotClassifier.load(tmp_path / "model")
    assert all(c.accuracy is not None for c in model.review().classes)
    before = model.model_.learner.members["resnet"].encoder.state_dict()
    after = (
        model.add(*digits([4, 5], range(5))).model_.learner.members["resnet"].encoder.state_dict()
    )
    moved = {key: before[key] != after[key] for key in before if not before[key].equal(after[key])}
    assert moved
    assert all(c.accuracy is None for c in model.review().classes)  # It has trained on them all.
    for key, mask in moved.items():
        assert before[key].dim() > 1
        assert before[key][mask].abs().max() <= before[key].abs().quantile(0.101)
    assert model.score(*TEST) > 0.3  # Chance is 1 in 6, and the encoder is random.
