"""Tuning a copy of an encoder's last stages on its trunk's cached activations."""

import copy
from dataclasses import replace

import pytest
import torch
from helpers import TEST, TRAIN

from metadelta.config import DecoderConfig, Training, View, WorkerConfig
from metadelta.data.batches import Batch, draw_batches
from metadelta.data.io.chunks import read_together
from metadelta.decoders import DECODERS
from metadelta.encoders import FrozenEncoder, build_encoder
from metadelta.errors import MetaDeltaError
from metadelta.features import Features
from metadelta.learner import Learner, Member, load_learner, save_learner
from metadelta.training.activations import ActivationCache
from metadelta.training.loop import Trainer

CPU, VIEW = torch.device("cpu"), View(32)
SETTINGS = Training(
    "cosine", 2, tuned_weight=1, tokens=3, rotation=0, classes=6, images=4, learning_rate=2e-3
)
SETTINGS = replace(SETTINGS, schedule="one_cycle", augmentation=None)


def batch_of(files, labels):
    numbers = [sorted(set(labels)).index(label) for label in labels]
    return Batch(read_together(files, (3, 32, 32)), torch.tensor(numbers))


FEW, MANY = batch_of(*TRAIN), batch_of(*TEST)


def member(name, stages=2):
    worker = WorkerConfig(name, pretrained=False, training=replace(SETTINGS, stages=stages))
    return Member(worker, build_encoder(worker), (VIEW,)).with_tail(worker.training)


@pytest.mark.parametrize("stages", [1, 2, None])
@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_resnet", "test_efficientnet"])
def test_an_untrained_tail_repeats_the_networks_last_stages(name, stages):
    encoder = member(name, stages).encoder
    network = encoder.network
    last = network.model.forward_features((FEW.images / 255 - network.mean) / network.deviation)
    expected = last.mean((2, 3)) if last.dim() == 4 else last[:, 0]
    tuned = encoder(FEW.images, VIEW)["tuned"]
    torch.testing.assert_close(tuned[:, : expected.shape[1]], expected)
    assert encoder.tail(encoder.trunk(FEW.images, VIEW)).equal(tuned)


def test_an_encoder_of_one_stage_has_no_trunk():
    encoder = build_encoder(WorkerConfig("standardised", inputs=3))
    with pytest.raises(MetaDeltaError, match="no trunk"):
        encoder.copy_of_last_stages(1)


@pytest.mark.parametrize("fits", [False, True], ids=["recomputed", "cached"])
def test_tuning_separates_the_classes_and_leaves_the_frozen_features(fits, tmp_path):
    tuned = member("test_convnext")
    before, frozen = copy.deepcopy(tuned.encoder), tuned.encoder.network.state_dict()
    room = tuned.encoder.trunk(MANY.images, VIEW).numel() * 2 - (0 if fits else 1)
    cache = ActivationCache(tuned.encoder, SETTINGS, VIEW, CPU, "float32", room)
    cache.embed(MANY.images, (VIEW,), "sample")
    assert cache.has("sample") == fits
    where = {"view": VIEW, "device": CPU, "precision": "float32"}
    trainer = Trainer(tuned.encoder, SETTINGS, classes=6, batches=60, seed=0, cache=cache, **where)
    trainer.start_from(MANY, "sample")
    trainer.run(draw_batches(MANY.by_class(), 6, 4, seed=[0]))

    def errors(encoder):
        features = FrozenEncoder(encoder, CPU, "float32")(MANY.images, (VIEW,))
        tail = Features.of(features.blocks[1])
        answer = DECODERS["prototypes"](tail, MANY.labels, tail, False)
        return (answer.argmax(1) != MANY.labels).sum()

    assert errors(tuned.encoder) < errors(before) / 2
    assert all(frozen[key].equal(value) for key, value in before.network.state_dict().items())
    learner = Learner.fused({"tuned": tuned}, DecoderConfig())
    save_learner(learner, tmp_path)
    ours, loaded = (x.embed(FEW.images)["tuned"] for x in (learner, load_learner(tmp_path)))
    assert loaded.weights == (0.5, 0.5) and loaded.flat().equal(ours.flat())


def test_a_batch_has_a_few_new_images_and_keeps_the_class_token():
    encoder = member("test_vit").encoder
    cache = ActivationCache(encoder, SETTINGS, VIEW, CPU, "float32", 2**24)
    images, labels = FEW.images[: cache.new_per_batch], FEW.labels[: cache.new_per_batch]
    activations, targets = cache.batch(images, labels, torch.Generator().manual_seed(0))
    assert (len(images), activations.shape[:2], len(targets)) == (6, (24, 1 + 3), 24)
    expected = encoder.trunk(images, VIEW)[:, 0]
    torch.testing.assert_close(activations[:6, 0], expected, atol=0.02, rtol=0.02)
