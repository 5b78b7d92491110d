"""Saved models: what they keep, what they must not hold, and the earlier format."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FIXTURES, TEST, blobs, digits
from safetensors.torch import save_file

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.classifier.head import fit_head
from metadelta.encoders.weights import load_metadata, load_weights

NEW = blobs(np.arange(4).repeat(10), 9, 1.5)


def test_format_version_1_gives_its_labels_and_the_confidence_of_a_new_fit(tmp_path):
    loaded = FewShotClassifier.load(FIXTURES / "classifier_v1.model")
    loaded.model_ = replace(loaded.model_, learner=loaded.model_.learner.on(["cpu"], "float32"))
    logits, saved = (
        np.log(loaded.predict_proba(TEST[0][::10])),
        np.loadtxt(FIXTURES / "classifier_v1.txt"),
    )
    # Only the temperature differs from that of the saved answers.
    manifest = json.loads(load_metadata(FIXTURES / "classifier_v1.model")["metadelta_classifier"])
    ratio = manifest["sharpness"] / loaded.model_.head.calibration.inverse_temperature
    np.testing.assert_allclose(torch.tensor(ratio * logits).softmax(1), saved, atol=2e-3)
    refitted = fit_head(loaded.model_.examples, loaded.model_.learner)
    assert loaded.model_.head.calibration == refitted.calibration
    (tmp_path / "cut").write_bytes((FIXTURES / "classifier_v1.model").read_bytes()[:-9])
    with pytest.raises(MetaDeltaError, match="cut short"):
        FewShotClassifier.load(tmp_path / "cut")


@pytest.mark.parametrize("kind", ["vectors", "unlabelled", "adapted", "fsll"])
def test_every_kind_of_version_1_gives_its_labels_also_once_saved_again(kind, tmp_path):
    expected = json.loads((FIXTURES / "classifier_v1_labels.json").read_text())[kind]
    FewShotClassifier.load(FIXTURES / f"classifier_v1_{kind}.model").save(tmp_path / "model")
    for path in (FIXTURES / f"classifier_v1_{kind}.model", tmp_path / "model"):
        loaded = FewShotClassifier.load(path)
        assert loaded.predict(NEW).tolist() == expected
        assert {c.accuracy is None for c in loaded.review().classes} == {
            kind in ("adapted", "fsll")
        }
        assert not loaded.model_.learner.decoder.options


def test_version_1_does_not_claim_to_know_noise():
    """Its stored accuracy is 100%, for five classes."""
    loaded = FewShotClassifier.load(FIXTURES / "classifier_v1_noise.model")
    assert np.mean([c.accuracy for c in loaded.review().classes]) < 0.4


def test_format_version_2_gives_its_answers():
    loaded = FewShotClassifier.load(FIXTURES / "classifier_v2.model")
    expected = np.loadtxt(FIXTURES / "classifier_v2.txt")
    np.testing.assert_allclose(loaded.predict_proba(NEW), expected, atol=1e-4)
    assert len(loaded.remove(classes=[0]).model_.calibration_set) == 9


def test_format_version_2_keeps_its_cascade():
    loaded = FewShotClassifier.load(FIXTURES / "classifier_v2_cascade.model")
    loaded.model_ = replace(loaded.model_, learner=loaded.model_.learner.on(["cpu"], "float32"))
    expected = np.loadtxt(FIXTURES / "classifier_v2_cascade.txt")
    np.testing.assert_allclose(loaded.predict_proba(TEST[0][::10]), expected, atol=2e-3)
    counts = loaded.model_.learner.embedder.images_embedded
    assert counts["first"] > counts["last"] > 0


def test_a_model_holds_no_absolute_path_and_moves_with_its_photos(fit_config_file, tmp_path):
    home, (files, labels) = tmp_path / "home", digits(range(2), range(3))
    (home / "photos").mkdir(parents=True)
    copies = [shutil.copy(file, home / "photos") for file in files]
    private = shutil.copy(TEST[0][0], home / "private.png")
    model = FewShotClassifier(config=str(fit_config_file)).fit(copies, labels, [private])
    model.save(home / "models/model")
    content = (home / "models/model").read_bytes()
    for secret in (str(tmp_path.parent), "private", "vit.safetensors"):
        assert secret.encode() not in content
    loaded = FewShotClassifier.load(home.rename(tmp_path / "moved") / "models/model")
    assert [Path(name).read_bytes() for name in loaded.model_.labelled.names] == [
        file.read_bytes() for file in files
    ]
    assert Path(loaded.config) == fit_config_file
    assert loaded.review().classes == model.review().classes


def test_a_path_that_shares_no_folder_with_the_model_keeps_only_its_end(tmp_path):
    model = FewShotClassifier().fit(NEW[::20], [0, 1])
    examples = replace(model.model_.examples, names=["/elsewhere/ann/cats/a.jpg", "image 1"])
    model.model_ = replace(model.model_, examples=examples)
    model.save(tmp_path / "model")
    assert FewShotClassifier.load(tmp_path / "model").model_.labelled.names == [
        "cats/a.jpg",
        "image 1",
    ]


@pytest.mark.parametrize(
    ("device", "precision", "loaded_precision"),
    [
        ("cpu", "float16", "float16"),
        ("cuda:99", "float32", "float32"),
        ("cuda:99", "float16", "auto"),
    ],
)
def test_precision_and_devices_are_kept_where_they_can_be(
    device, precision, loaded_precision, tmp_path
):
    (tmp_path / "c.yaml").write_text(
        f"{{extends: vectors, devices: [cpu], precision: {precision}}}"
    )
    model = FewShotClassifier(config=tmp_path / "c.yaml").fit(NEW[::20], [0, 1])
    assert model.model_.devices == ("cpu",)
    model.model_ = replace(model.model_, devices=(device,))
    model.save(tmp_path / "model")
    loaded = FewShotClassifier.load(tmp_path / "model")
    assert (loaded.model_.devices, loaded.model_.learner.embedder.precision) == (
        (device,),
        loaded_precision,
    )
    assert loaded.predict(NEW[::20]).tolist() == [0, 1]


def test_a_device_is_checked_and_is_not_saved(tmp_path):
    with pytest.raises(MetaDeltaError, match="no device 'cuda:99'"):
        FewShotClassifier(device="cuda:99").fit(NEW[::20], [0, 1])
    FewShotClassifier(device="cpu").fit(NEW[::20], [0, 1]).save(tmp_path / "model")
    loaded = FewShotClassifier.load(tmp_path / "model")
    assert (loaded.device, loaded.model_.devices) == (None, ())
    assert FewShotClassifier.load(tmp_path / "model", device="cpu").device == "cpu"
    with pytest.raises(MetaDeltaError, match="no device 'cuda:99'"):
        FewShotClassifier.load(tmp_path / "model", device="cuda:99")


def test_version_1_is_refused_if_its_second_half_is_zeros_within_its_features(tmp_path):
    tensors = load_weights(FIXTURES / "classifier_v1.model")
    last = max(key for key in tensors if key.startswith("features/"))
    tensors[last] = tensors[last].repeat(5000, 1)[: 3_000_000 // tensors[last].shape[1]]
    save_file(tensors, tmp_path / "model", load_metadata(FIXTURES / "classifier_v1.model"))
    content = (tmp_path / "model").read_bytes()
    assert tensors[last].nbytes > len(content) / 2
    (tmp_path / "model").write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(MetaDeltaError, match="ends in zeros"):
        FewShotClassifier.load(tmp_path / "model")


def test_a_saved_objective_of_ones_own_must_be_trusted(tmp_path):
    FewShotClassifier().fit(NEW[::20], [0, 1]).set_params(adapt="my:loss").save(tmp_path / "model")
    with pytest.raises(MetaDeltaError, match="needs the code 'my:loss'"):
        FewShotClassifier.load(tmp_path / "model")
    assert FewShotClassifier.load(tmp_path / "model", ["my:loss"]).adapt == "my:loss"
