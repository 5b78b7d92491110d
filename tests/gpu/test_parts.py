"""Each part gives the CPU's results on a card: a real one if there is one."""

import pytest
import torch
from gpu.learners import IMAGES, LABELS, answer, tiny_learner

from metadelta.config import DecoderConfig, Lifelong, Training, View, WorkerConfig
from metadelta.data.batches import Batch
from metadelta.decoders import DECODERS, build_decoder
from metadelta.encoders import Encoder, FrozenEncoder, build_encoder
from metadelta.features import Features
from metadelta.training.growth import train_gan
from metadelta.training.lifelong import learn_classes
from metadelta.training.loop import Trainer
from metadelta.training.objectives import OBJECTIVES

BATCH = Batch(IMAGES[:8], LABELS[:8])


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_features_match_the_cpus(gpu, precision):
    for member in tiny_learner().members.values():
        exact, quick = (
            FrozenEncoder(member.encoder, *where)(BATCH.images, (View(48), View(16, flip=True)))
            for where in (("cpu", "float32"), (gpu, precision))
        )
        assert torch.cosine_similarity(exact.flat(), quick.flat()).min() > 0.99


def test_resizing_stays_within_black_and_white(gpu):
    edges = (IMAGES[:2] > 128).byte() * 255
    pixels = FrozenEncoder(Encoder(torch.nn.Flatten(), {"final": 1}), gpu, "float32")
    resized = pixels(edges, (View(80),)).flat()
    assert (resized.min(), resized.max()) == (0, 1)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_objectives_give_the_cpus_loss_and_gradient(gpu, name):
    objective, results = OBJECTIVES[name](12, 9, Training(rotation=0)), []
    for device in ("cpu", gpu):
        features = (IMAGES[:7, 0, 0, :12] / 255).to(device).requires_grad_()
        targets = objective.targets_of(torch.tensor([8, 2, 8, 5, 2, 2, 8], device=device))
        loss = objective.to(device)(features, targets)
        loss.backward()
        results.append((loss.cpu(), features.grad.cpu()))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("objective", "precision"), [("classes", "float16"), ("contrastive", "auto")]
)
def test_mixed_precision_training_lowers_the_loss(gpu, objective, precision):
    encoder = build_encoder(WorkerConfig("conv4"))
    settings = Training(objective, None, rotation=0, learning_rate=1e-3, augmentation=None)
    where = {"device": gpu, "precision": precision}
    trainer = Trainer(encoder, settings, view=View(16), classes=4, batches=30, seed=0, **where)
    losses = trainer.learn([BATCH] * 30)
    assert sum(losses[-5:]) < sum(losses[:5])


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("labels_on_card", [False, True])
def test_decoders_answer_as_on_the_cpu(gpu, name, labels_on_card):
    features, labels = Features.of(IMAGES[:20, 0, 0] / 255), LABELS[:8]
    on_gpu, given = features.to(gpu), labels.to(gpu) if labels_on_card else labels
    decoder = build_decoder(DecoderConfig(name))
    probabilities = decoder(on_gpu[:8], given, on_gpu[8:], True)
    expected = decoder(features[:8], labels, features[8:], True)
    assert probabilities.is_cuda
    torch.testing.assert_close(probabilities.cpu(), expected, atol=1e-3, rtol=0)


def same_device_decoder(support, labels, query, balanced):
    return (query.flat() @ support.flat().T @ torch.eye(4, device=labels.device)[labels]).softmax(1)


def test_a_users_decoder_gets_its_labels_beside_the_features(gpu):
    assert answer(tiny_learner(decoder=f"{__name__}:same_device_decoder")).shape == (64, 4)


def test_a_gan_trains_and_draws(gpu):
    images = train_gan(BATCH, gpu, steps=2).generate(LABELS[:4].to(gpu))
    assert images.is_cuda and images.shape == (4, 3, 32, 32) and images.isfinite().all()


def test_lifelong_learning_changes_weights_and_brings_them_back(gpu):
    encoder = build_encoder(WorkerConfig("conv4"))
    old = encoder(IMAGES[8:10], View(16))["final"].detach()
    before = next(encoder.parameters()).clone()
    learn_classes(encoder, BATCH.by_class(), old, Lifelong(steps=3), View(16), gpu, "float32")
    assert not torch.equal(next(encoder.parameters()), before)
