"""Matrices of feature vectors, held to scikit-learn's standards."""

import numpy as np
import pytest
from helpers import TEST, TRAIN, blobs
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from metadelta import FewShotClassifier, MetaDeltaError

LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_the_estimator_checks():
    check_estimator(FewShotClassifier())


@pytest.mark.parametrize("name", ["iris", "wine", "digits", "breast_cancer"])
def test_it_is_as_good_as_logistic_regression(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    shown, new, labels, truth = train_test_split(x, y, train_size=80, stratify=y, random_state=0)
    ours, theirs = (m.fit(shown, labels).score(new, truth) for m in (FewShotClassifier(), LOGISTIC))
    assert ours > theirs - 0.02


def test_classes_that_differ_only_in_length_are_told_apart():
    rows = np.outer([1, 1.1, 2, 2.1, 3, 3.1, 4, 4.1], [1, 2, 3])
    model = FewShotClassifier().fit(rows, np.arange(4).repeat(2))
    assert model.predict(rows[::2] * 1.01).tolist() == [0, 1, 2, 3]
    assert model.predict(rows[:1] * -50, unknown="?").tolist() == ["?"]
    assert not model.review().duplicates


def test_one_shot_keeps_a_unit_that_the_columns_share():
    random, gains = np.random.default_rng(0), []
    for _ in range(10):
        centres = random.normal(size=(5, 200)) * np.where(np.arange(200) < 20, 1.5, 0)
        shown, new = (np.tile(centres, (n, 1)) + random.normal(size=(5 * n, 200)) for n in (1, 20))
        ours, theirs = (
            m.fit(shown, np.arange(5)).score(new, np.arange(100) % 5)
            for m in (FewShotClassifier(), LOGISTIC)
        )
        gains.append(ours - theirs)
    assert np.mean(gains) > 0.05


def test_a_column_in_a_tiny_unit_still_counts():
    labels, random = np.arange(200) % 2, np.random.default_rng(0)
    rows = np.column_stack([random.normal(size=(200, 4)), 1e-6 * labels])
    assert FewShotClassifier().fit(rows[:20], labels[:20]).score(rows[20:], labels[20:]) > 0.85


def test_labels_of_vectors_come_back_as_given():
    rows = blobs([0, 1, 2], 1)
    assert FewShotClassifier().fit(rows, [0.5, 2, 1.5]).predict(rows).tolist() == [0.5, 2, 1.5]
    with pytest.raises(MetaDeltaError, match="all text or all numbers"):
        FewShotClassifier().fit(rows, ["a", 1, 2])


def test_a_saved_model_refuses_columns_in_another_order(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame({"age": [1, 2, 8, 9], "size": [5, 6, 1, 2]})
    FewShotClassifier().fit(frame, list("aabb")).save(tmp_path / "model")
    loaded = FewShotClassifier.load(tmp_path / "model")
    assert loaded.predict(frame).tolist() == list("aabb")
    with pytest.raises(MetaDeltaError, match="same order"):
        loaded.predict(frame[["size", "age"]])


def test_embeddings_of_images_feed_a_pipeline(strokes_config):
    embedder = FewShotClassifier(config=strokes_config)
    pipeline = make_pipeline(embedder, StandardScaler(), LogisticRegression()).fit(*TRAIN)
    assert pipeline.score(*TEST) > 0.5
    assert embedder.transform(TEST[0][:3]).shape == (3, len(embedder.get_feature_names_out()))
    np.testing.assert_array_equal(embedder.fit_transform(*TRAIN), embedder.transform(TRAIN[0]))
