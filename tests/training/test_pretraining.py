import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import SAMPLE, TEST, TRAIN, blobs, metadelta

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.config import View, WorkerConfig
from metadelta.data.batches import Batch, shuffled_batches
from metadelta.data.io import chunks
from metadelta.encoders import build_encoder
from metadelta.encoders.small import SMALL_NETWORKS
from metadelta.encoders.weights import load_weights, save_weights
from metadelta.learner.pretraining import Pretraining, pretrain
from metadelta.training.loop import Trainer, rate_factor
from metadelta.training.pretrain.recipes import RECIPES

DIGITS = SAMPLE / "DIGITS"


@pytest.mark.parametrize("name", [name for name in SMALL_NETWORKS if name.endswith("32px")])
def test_every_network_takes_any_image_and_all_its_weights_learn(name):
    encoder = build_encoder(WorkerConfig(name, False, blocks={"final": 1, "spread.1": 1}))
    blocks = encoder(torch.rand(2, 3, 50, 50), View())
    blocks["final"].square().sum().backward()
    assert set(blocks) == {"final", "spread.1"} and encoder.input_side(View(), 50) == 32
    assert all(weight.grad is not None for weight in encoder.parameters())


def test_the_articles_rate_falls_to_a_fifth_at_epochs_60_120_and_160():
    recipe = RECIPES["article"]
    rates = [
        recipe.training.learning_rate
        * rate_factor(recipe.training.schedule, (epoch + 0.5) / recipe.epochs)
        for epoch in (0, 59, 60, 119, 120, 159, 160, 199)
    ]
    assert rates == pytest.approx([0.1, 0.1, 0.02, 0.02, 0.004, 0.004, 0.0008, 0.0008])


def test_an_epoch_shows_each_example_once():
    batches = shuffled_batches(Batch(torch.arange(12), torch.arange(12)), 4, seed=[0])
    assert torch.cat([next(batches).labels for _ in range(3)]).sort().values.equal(torch.arange(12))


@pytest.mark.parametrize("recipe", ["article", "one_cycle"])
def test_a_restored_trainer_takes_the_same_steps(recipe, tmp_path):
    def trainer():
        settings = replace(RECIPES[recipe].training, dropout=0)
        encoder = build_encoder(WorkerConfig("conv4", False))
        where = {"device": torch.device("cpu"), "precision": "float32", "view": View(16)}
        return Trainer(encoder, settings, classes=2, batches=9, seed=0, **where)

    images = torch.randint(256, (8, 3, 16, 16), generator=torch.Generator().manual_seed(0))
    batch, first, second = Batch(images.byte(), torch.arange(8) % 2), trainer(), trainer()
    for _ in range(3):
        first.learn([batch])[0]
    save_weights(first.state(), tmp_path / "state")
    second.restore(load_weights(tmp_path / "state"))
    assert [second.learn([batch])[0] for _ in range(3)] == pytest.approx(
        [first.learn([batch])[0] for _ in range(3)]
    )


def test_the_command_makes_an_encoder_for_any_worker(tmp_path):
    out = tmp_path / "encoder"
    printed = metadelta("pretrain", DIGITS, "--model", "lenet5", "--out", out, "--no-flip").stdout
    *_, last = json.loads((out / "curve.json").read_text())["curve"]
    assert last["top5"] >= last["top1"] > 0.6 and f"top-1 {100 * last['top1']:.1f}" in printed
    assert "<svg" in (out / "curves.svg").read_text()
    config = tmp_path / "mine.yaml"
    config.write_text(
        json.dumps({"workers": {"mine": {"encoder": "lenet5_32px", "weights": str(out)}}})
    )
    by_config, by_learner = (
        FewShotClassifier(**source).fit(*TRAIN).predict_proba(TEST[0])
        for source in ({"config": config}, {"learner": out})
    )
    np.testing.assert_allclose(by_config, by_learner, atol=1e-6)
    with pytest.raises(MetaDeltaError, match="are not those of conv4"):
        build_encoder(WorkerConfig("conv4", weights=str(out)))
    with pytest.raises(MetaDeltaError, match="holds a finished encoder"):
        pretrain(Pretraining(DIGITS, out))


@pytest.fixture
def vectors(tmp_path):
    labels = np.arange(4).repeat(60)
    np.savez(tmp_path / "vectors.npz", x=blobs(labels, 0), y=labels)
    return Pretraining(
        tmp_path / "vectors.npz", tmp_path / "out", "perceptron", "one_cycle", "histogram"
    )


def test_an_interrupted_training_resumes_with_its_curve(vectors):
    seen = []

    def interrupt(point):
        seen.append(point)
        if len(seen) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pretrain(vectors, interrupt)
    with pytest.raises(MetaDeltaError, match="Add --resume"):
        pretrain(vectors)
    with pytest.raises(MetaDeltaError, match="other data or settings"):
        pretrain(replace(vectors, resume=True, epochs=5))
    curve = pretrain(replace(vectors, resume=True))
    epochs = [point.epochs for point in curve]
    assert curve[:3] == seen and epochs == sorted(epochs) and math.floor(epochs[-1]) == 30
    assert curve[-1].top1 > 0.8 and not (vectors.out / "checkpoint.safetensors").exists()


def test_patience_keeps_the_best_round(vectors):
    *rounds, last = pretrain(replace(vectors, patience=2, epochs=1000))
    assert last.epochs == rounds[-3].epochs and last.top1 == max(point.top1 for point in rounds)


def test_data_larger_than_memory_train_the_same(vectors, monkeypatch):
    expected = pretrain(replace(vectors, epochs=2))
    monkeypatch.setattr(chunks, "spare_memory", lambda: 0)
    assert pretrain(replace(vectors, epochs=2, out=vectors.out / "again")) == expected
