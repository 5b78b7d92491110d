"""Growing a tiny support set: distorted copies, and images from a conditional GAN."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from ..config import Adaptation, Training, View
from ..data.batches import Batch, shuffled_batches
from ..data.pixels import to_floats, to_uint8
from ..encoders import Encoder
from ..system.devices import seeded, send
from .augment import augment
from .loop import Trainer
from .objectives import Objective

_LARGEST_SIDE = 32  # The GAN's networks are fully connected.
_NOISE, _HIDDEN = 32, 256
_STEPS, _BATCH = 1000, 64
_TRAINING = Training(rotation=0, head_learning_rate=5e-4, momentum=0.5, clip=100, augmentation=None)


def grow(
    support: Batch, settings: Adaptation, device: torch.device, seconds: float = math.inf
) -> Batch:
    """The support set, filled up to `grown` images with distorted copies, then `generated` more."""
    random, count = torch.Generator().manual_seed(0), len(support.labels)
    copies = support[torch.arange(max(0, settings.grown - count)) % count]
    parts = [support]
    for images, labels in zip(
        copies.images.split(_BATCH), copies.labels.split(_BATCH), strict=True
    ):
        if settings.augmentation and len(images):
            images = to_uint8(augment(to_floats(images), settings.augmentation, random))
        parts.append(Batch(images, labels))
    grown = _joined(parts)
    if not (wanted := round(settings.generated * len(grown.labels))):
        return grown
    classes = support.labels.unique()
    labels = classes[torch.arange(wanted) % len(classes)]
    with torch.no_grad():
        images = train_gan(grown, device, seconds).generate(labels.to(device)).cpu()
    images = F.interpolate(images, support.images.shape[2:], mode="bilinear")
    return _joined([grown, Batch(to_uint8(images), labels)])


class ConditionalGan(Objective):
    """A generator and a discriminator that are both told the class (Mirza and Osindero 2014).

    They are the heads of an objective whose features are the pixels, so one step trains both.
    """

    def __init__(self, side: int, classes: int) -> None:
        width = 3 * side * side
        super().__init__(width, classes, _TRAINING)
        self._side, self._classes = side, classes
        self._random = torch.Generator().manual_seed(0)
        with seeded(0):
            self.generator = _perceptron(_NOISE + classes, width)
            self.discriminator = _perceptron(width + classes, 1)

    def generate(self, labels: Tensor) -> Tensor:
        """An image in [0, 1] for each label."""
        noise = send(torch.randn(len(labels), _NOISE, generator=self._random), labels.device)
        pixels = self.generator(self._told(noise, labels)).sigmoid()
        return pixels.view(-1, 3, self._side, self._side)

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        real = self._told(features, targets)
        fake = self._told(self.generate(targets).flatten(1), targets)
        judging = F.softplus(-self.discriminator(real)) + F.softplus(
            self.discriminator(fake.detach())
        )
        # The generator's loss must not move the discriminator.
        fixed = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        fooling = F.softplus(-functional_call(self.discriminator, fixed, fake))
        return (judging + fooling).mean()

    def _told(self, rows: Tensor, labels: Tensor) -> Tensor:
        # Loud enough to be heard beside the many other inputs.
        return torch.cat([rows, F.one_hot(labels, self._classes) * _NOISE**0.5], dim=1)


@torch.enable_grad()
def train_gan(
    examples: Batch, device: torch.device, seconds: float = math.inf, steps: int = _STEPS
) -> ConditionalGan:
    side, classes = min(_LARGEST_SIDE, examples.images.shape[-1]), int(examples.labels.max()) + 1
    gan = ConditionalGan(side, classes)
    Trainer(
        Encoder(nn.Flatten(), {"final": 1}),
        _TRAINING,
        view=View(side),
        classes=classes,
        batches=steps,
        device=device,
        precision="float32",
        seed=0,
        objective=gan,
    ).run(shuffled_batches(examples, _BATCH, seed=[0]), seconds)
    return gan


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    hidden = [nn.Linear(inputs, _HIDDEN), nn.LeakyReLU(0.2), nn.Linear(_HIDDEN, _HIDDEN)]
    return nn.Sequential(*hidden, nn.LeakyReLU(0.2), nn.Linear(_HIDDEN, outputs))


def _joined(parts: list[Batch]) -> Batch:
    return Batch(torch.cat([p.images for p in parts]), torch.cat([p.labels for p in parts]))
