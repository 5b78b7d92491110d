"""With a time budget and enough examples, `fit` tunes tails, and keeps them if they help."""

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import save_file

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.classifier.tails import training_seconds
from metadelta.config import Training, WorkerConfig, load_config
from metadelta.learner import Member

pytestmark = pytest.mark.slow


def stripes(count, seed):
    """The class is the direction of stripes, under a random colour and noise."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    waves = np.sin(np.arange(32) * 1.5 + random.uniform(0, 7, (count, 1)))[:, :, None]
    waves = np.where(labels[:, None, None], waves, waves.transpose(0, 2, 1))[..., None]
    images = random.uniform(70, 180, (count, 1, 1, 3)) + random.normal(0, 12, (count, 32, 32, 3))
    return list((images + 25 * waves).clip(0, 255).astype(np.uint8)), labels


@pytest.fixture
def config(tmp_path):
    import timm

    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.safetensors")
    training = {"objective": "cosine", "tuned_weight": 2, "stages": 3, "rotation": 0}
    training |= {"learning_rate": 1e-3, "min_batches": 2, "max_batches": 100, "augmentation": None}
    worker = {"encoder": "test_resnet", "weights": str(tmp_path / "weights.safetensors")}
    worker |= {"levels": [[{"size": 32}]], "training": training}
    (tmp_path / "tails.yaml").write_text(yaml.safe_dump({"workers": {"net": worker}}))
    return tmp_path / "tails.yaml"


def has_tail(model):
    return model.model_.learner.members["net"].encoder.tail is not None


def test_a_tail_that_helps_is_kept_judged_honestly_and_saved(config, tmp_path):
    frozen = FewShotClassifier(config=config).fit(*stripes(120, 0))
    tuned = FewShotClassifier(config=config, time_budget=600).fit(*stripes(120, 0))
    assert has_tail(tuned) and not has_tail(frozen)
    images, labels = stripes(300, 1)
    assert tuned.score(images, labels) > frozen.score(images, labels) + 0.1
    estimate = np.mean([each.accuracy for each in tuned.review().classes])
    assert estimate < tuned.score(images, labels) + 0.08
    tuned.save(tmp_path / "model")
    loaded = FewShotClassifier.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(images), tuned.predict_proba(images), atol=1e-5)


def test_a_tail_that_only_learns_its_examples_by_heart_is_dropped(config):
    images, labels = stripes(60, 0)[0], np.arange(60) // 2 % 2
    frozen = FewShotClassifier(config=config).fit(images, labels)
    tried = FewShotClassifier(config=config, time_budget=600).fit(images, labels)
    assert not has_tail(tried) and not tried.model_.examples.trained_on.any()
    np.testing.assert_allclose(tried.predict_proba(images), frozen.predict_proba(images), atol=0.01)


def test_time_goes_to_the_cheapest_tails_that_can_be_trained_in_every_fold():
    member = Member(WorkerConfig("any", training=Training(min_batches=40)), None, ())
    members, costs = {"dear": member, "cheap": member}, {"dear": 0.03, "cheap": 0.002}
    shares = {s: training_seconds(members, costs, 200, 3, s) for s in (10, 100, 1000)}
    assert [list(each) for each in shares.values()] == [[], ["cheap"], ["cheap", "dear"]]
    assert all(4 * sum(each.values()) < seconds for seconds, each in shares.items())


def test_settings_that_a_tail_does_not_read_are_refused(tmp_path):
    text = "workers: {a: {encoder: conv4, adaptation: {steps: 5, layers: tail, stages: 1}}}"
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(MetaDeltaError, match="stages has no effect on a tail"):
        load_config(file=tmp_path / "mine.yaml")
