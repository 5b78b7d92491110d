"""A small learner and task, for the tests of this folder."""

import torch

from metadelta.config import Adaptation, DecoderConfig, View, WorkerConfig
from metadelta.encoders import build_encoder
from metadelta.learner import Learner, Member
from metadelta.training.whitening import fit_whitening

LABELS = torch.arange(4).repeat(18)
_noise = torch.randint(128, (76, 3, 32, 32), generator=torch.Generator().manual_seed(0))
IMAGES = (_noise[LABELS] + _noise[4:]).byte()


def tiny_learner(adapts=False, decoder="self_training"):
    """A whitened transformer, and a convolutional network that may adapt."""
    vit = WorkerConfig("test_vit", False, blocks={"final": 1, "centre.2": 1, "token.1": 1})
    blocks, adaptation = {"final": 1, "grid.2": 1, "spread.1": 1}, Adaptation(steps=2, images=8)
    resnet = WorkerConfig("test_resnet", False, blocks=blocks, adaptation=adaptation)
    encoder, views = build_encoder(vit), (View(32),)
    with torch.no_grad():
        whitening = fit_whitening(encoder.features(IMAGES[:16], views), LABELS[:16])
    members = {
        "vit": Member(vit, encoder, views, whitening),
        "resnet": Member(resnet, build_encoder(resnet), views, adapts=adapts),
    }
    return Learner.fused(members, DecoderConfig(decoder))


def answer(learner):
    return learner.fit(IMAGES[:8], LABELS[:8]).predict(IMAGES[8:], balanced=True)
