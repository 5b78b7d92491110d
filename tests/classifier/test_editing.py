"""Renaming, merging and removing give what a fresh fit on the rest would."""

import shutil

import numpy as np
import pytest
from helpers import TEST, blobs, digits
from PIL import Image

from metadelta import FewShotClassifier, MetaDeltaError

FILES, LABELS = digits(range(4), range(4))
A, B, C, D = sorted(set(LABELS))
QUERIES = TEST[0][::6]


@pytest.fixture
def fit(strokes_config):
    return lambda *examples: FewShotClassifier(config=strokes_config).fit(*examples)


def assert_alike(edited, fresh, queries=QUERIES):
    assert edited.classes_.tolist() == fresh.classes_.tolist()
    for method in ("predict_proba", "score_samples"):
        answers = [getattr(model, method)(queries) for model in (edited, fresh)]
        np.testing.assert_allclose(*answers, atol=1e-4)
    thresholds = [model.model_.head.calibration.unknown_below for model in (edited, fresh)]
    np.testing.assert_allclose(*thresholds, atol=1e-4)


@pytest.mark.parametrize("names", [{A: "z"}, {A: B}, {A: B, B: A}, {A: "x", C: "x"}])
def test_renaming_equals_a_fit_with_the_new_names(fit, names):
    fresh = fit(FILES, [names.get(label, label) for label in LABELS])
    assert_alike(fit(FILES, LABELS).rename(names), fresh)


def test_removing_needs_no_image_and_leaves_nothing_in_the_file(fit, tmp_path):
    copies = [shutil.copy(file, tmp_path / f"photo{n}.png") for n, file in enumerate(FILES)]
    labels = ["secret" if label == A else label for label in LABELS]
    fit(copies, labels).save(tmp_path / "model")
    for copy in copies:
        copy.unlink()
    model = FewShotClassifier.load(tmp_path / "model")
    before = model.model_.examples
    model.remove(classes="secret", images=copies[4]).save(tmp_path / "model")
    assert_alike(FewShotClassifier.load(tmp_path / "model"), fit(FILES[5:], LABELS[5:]))
    content = (tmp_path / "model").read_bytes()
    assert b"secret" not in content
    for row in range(8):
        traces = f"photo{row}.png".encode(), before.keys[row].encode()
        traces += (before.features.blocks[0][row].numpy().tobytes(),)
        assert {trace in content for trace in traces} == {row >= 5}


def test_a_path_removes_one_of_two_copies_and_pixels_remove_both(fit, tmp_path):
    copy = shutil.copy(FILES[0], tmp_path / "copy.png")
    examples = [*FILES, copy], [*LABELS, A]
    assert fit(*examples).remove(images=[copy]).model_.examples.names == list(map(str, FILES))
    with Image.open(copy) as image:
        assert len(fit(*examples).remove(images=image).model_.examples) == len(FILES) - 1


def test_numbered_examples_keep_distinct_names():
    model = FewShotClassifier().fit([[0], [1], [8], [9]], list("aabb")).remove(images="image 0")
    assert model.add([[2]], ["a"]).model_.examples.names == [f"image {n}" for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model: model.remove(classes=["zebra"]), "no class 'zebra'"),
        (lambda model: model.remove(classes=[A, B, C]), "a single class"),
        (lambda model: model.remove(images=FILES), "no class"),
        (lambda model: model.remove(images=[FILES[0], TEST[0][0]]), "not one of the model's"),
        (lambda model: model.remove(images="gone.png"), "gone.png is not one of"),
        (lambda model: model.rename({"zebra": A}), "no class 'zebra'"),
        (lambda model: model.rename({A: 1}), "all text or all numbers"),
        (lambda model: model.rename({A: B, C: B, D: B}), "a single class"),
    ],
)
def test_a_refused_edit_changes_nothing(fit, edit, message):
    model = fit(FILES, LABELS)
    before = model.model_
    with pytest.raises(MetaDeltaError, match=message):
        edit(model)
    assert model.model_ is before


def test_vectors_are_standardised_on_what_is_left(tmp_path):
    labels = np.arange(4).repeat(12)
    rows = blobs(labels, 1)
    rows[0, 5] *= 1000  # So far out that its standardised value is clamped.
    FewShotClassifier().fit(rows, labels).save(tmp_path / "model")
    edited = FewShotClassifier.load(tmp_path / "model").remove(classes=[3], images=rows[[13]])
    left = (labels != 3) & (np.arange(48) != 13)
    assert_alike(edited, FewShotClassifier().fit(rows[left], labels[left]), blobs(labels, 2))


@pytest.mark.slow
def test_an_encoder_that_was_trained_on_what_is_removed_is_named(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "workers: {p: {encoder: perceptron, training: {stages: null}}}"
    )
    labels = np.arange(3).repeat(4)
    model = FewShotClassifier(config=tmp_path / "c.yaml", adapt="classes")
    before = [c.accuracy for c in model.fit(blobs(labels, 1), labels).review().classes]
    assert [c.accuracy for c in model.rename({0: 5}).review().classes] == [*before[1:], before[0]]
    with pytest.warns(UserWarning, match="trained on 4 of the removed"):
        model.remove(classes=[1])
