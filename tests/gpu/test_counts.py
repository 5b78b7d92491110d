"""The counts of docs/deployment.md: how often the host waits for a card, and what it sends."""

import numpy as np
import pytest
import torch
from gpu.learners import IMAGES, LABELS, answer, tiny_learner

from metadelta.config import Augmentation, DecoderConfig, Training, View, WorkerConfig
from metadelta.data.batches import Batch
from metadelta.data.tasks import TaskRows
from metadelta.decoders import build_decoder
from metadelta.encoders import build_encoder
from metadelta.ensemble import predict_tasks
from metadelta.features import Features
from metadelta.runtime.workers.worker import Worker
from metadelta.training.objectives import OBJECTIVES

EVERY_DISTORTION = Augmentation(perspective=0.1, elastic=0.1, thickness=0.5, erase=0.2)


def test_a_task_of_seen_images_waits_once(simulate):
    cards, learner = simulate(), tiny_learner().on(["0"])
    with cards.counting() as new:
        answer(learner)
    with cards.counting() as seen:
        answer(learner)
    assert (seen["synchronisations"], seen["copies"]) == (1, 2)
    assert seen["launches"] <= 1000 and seen["uploaded_bytes"] < 1000 < new["uploaded_bytes"]


def test_new_images_add_one_wait_for_each_encoder_and_call(simulate):
    cards, learner = simulate(), tiny_learner().on(["0"], cache_megabytes=0)
    answer(learner)
    with cards.counting() as counts:
        answer(learner)
    assert counts["synchronisations"] == 1 + 2 * len(learner.members)
    assert counts["uploaded_bytes"] < 1000 + IMAGES.nbytes * len(learner.members)


@pytest.mark.parametrize("name", ["ridge", "self_training", "mct", "prototypes"])
def test_any_number_of_validation_tasks_waits_once(simulate, name):
    cards, features = simulate(), Features.of(IMAGES[:, 0, 0] / 255, IMAGES[:, 1, 0] / 255)
    rows, labels = np.arange(72), LABELS.numpy()
    tasks = [
        TaskRows(0, rows[:4], rows[:n], labels[:n], rows[40:], labels[40:]) for n in (4, 8, 40)
    ]
    decoder, on_card = build_decoder(DecoderConfig(name)), features.to("cuda")
    with cards.counting() as counts:
        answers = predict_tasks(decoder, on_card, tasks, True)
    assert counts["synchronisations"] == 1
    expected = predict_tasks(decoder, features, tasks, True)
    torch.testing.assert_close(answers, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        *({"objective": name} for name in OBJECTIVES),
        {"optimiser": "sgd"},
        {"objective": "cosine", "tuned_weight": 1, "tokens": 2},
    ],
    ids=str,
)
def test_a_stretch_of_steps_waits_once(simulate, options):
    cards, config, worker = simulate(), WorkerConfig("test_vit", False), Worker()
    settings = Training(stages=1, rotation=0.5, augmentation=EVERY_DISTORTION, **options)
    batch, view = Batch(IMAGES[:8], LABELS[:8]), View(32)
    worker.open(config, build_encoder(config).state_dict(), "float16", 0, "cuda:0", 1)
    if settings.tuned_weight:
        worker.use_tail(settings, view, None)
    worker.begin_training(settings, view, 4, 0, None)
    with cards.counting() as counts:
        losses = worker.train([batch] * 3, 3)
    assert counts["synchronisations"] == 1 and np.isfinite(losses).all()


def test_adaptation_uploads_the_encoder_only_for_the_first_task(simulate):
    cards, learner = simulate(2), tiny_learner(adapts=True)
    weights = sum(w.nbytes for w in learner.members["resnet"].encoder.parameters())
    with cards.counting() as first:
        answer(learner)
    with cards.counting() as later:
        answer(learner)
    assert later["uploaded_bytes"] < weights / 2 and first["uploaded_bytes"] > weights
    assert later["copies"] <= 12
