"""Which images to label next, and which examples an image is like."""

import numpy as np
import pytest
from helpers import TEST, digits

from metadelta import FewShotClassifier, MetaDeltaError

FILES, LABELS = digits(range(4), range(2))
POOL = TEST[0][:80:4]


@pytest.fixture
def model(strokes_config):
    return FewShotClassifier(config=strokes_config).fit(FILES, LABELS)


def test_examples_and_copies_are_never_suggested(model):
    pool = [*FILES, *POOL, *POOL]
    assert sorted(pool[row] for row in model.suggest(pool, n=100)) == sorted(POOL)
    assert model.suggest([]) == []


def test_features_stand_in_for_images_also_after_more_labels(model):
    features = model.embed(POOL)
    first = model.suggest(features, 5)
    model.add([POOL[first[0]]], [LABELS[0]])
    assert model.suggest(features, 5) == model.suggest(POOL, 5)
    assert first[0] not in model.suggest(features, 100)
    np.testing.assert_allclose(model.predict_proba(features), model.predict_proba(POOL), atol=2e-3)


def test_an_example_is_its_own_nearest(model):
    found = model.nearest(FILES, k=100)
    assert [(near[0].image, near[0].label) for near in found] == [
        (str(file), label) for file, label in zip(FILES, LABELS, strict=True)
    ]
    distances = np.array([[example.distance for example in near] for near in found])
    assert distances.shape == (8, 8) and (np.diff(distances) >= 0).all()
    assert model.nearest([]) == []


@pytest.mark.parametrize("count", [0, -1, 1.5])
def test_a_count_must_be_positive(model, count):
    for method in (model.suggest, model.nearest):
        with pytest.raises(MetaDeltaError, match="whole number"):
            method(POOL, count)


def test_suggestions_are_typical_and_unlike_each_other():
    """Three tight groups have no example yet, and one far vector stands alone."""
    centres = np.array([[0, 0], [10, 10], [0, 10], [10, 0], [20, 20]])
    groups = np.arange(5).repeat(20)
    pool = centres[groups] + np.random.default_rng(0).normal(scale=0.3, size=(100, 2))
    model = FewShotClassifier().fit(centres[:2], ["a", "b"])
    assert sorted(np.append(groups, 5)[model.suggest([*pool, np.array([-25, 30])], 3)]) == [2, 3, 4]
