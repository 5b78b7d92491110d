"""Train the encoder for line drawings, on random doodles. It takes three minutes on 2 cores."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from metadelta.config import Augmentation, Training, View, WorkerConfig
from metadelta.data.batches import Batch
from metadelta.data.pixels import to_uint8
from metadelta.encoders import build_encoder, strokes
from metadelta.encoders.weights import save_weights
from metadelta.system.devices import reuse_freed_memory
from metadelta.training.loop import Trainer

STEPS, CLASSES, EACH = 5000, 48, 2
SIDE, BENDS, POINTS = 32, 5, 24
TRAINING = Training(
    "contrastive",
    stages=None,
    rotation=0,
    learning_rate=3e-3,
    weight_decay=0.05,
    schedule="one_cycle",
    clip=5,
    augmentation=Augmentation(0.03, 0.15, 15, 0.2, False, 0.15, elastic=0.04, thickness=0.6),
)


def doodles() -> Iterator[Batch]:
    """New classes in every batch: each is a path of one or two strokes, drawn by unsteady hands."""
    labels = torch.arange(CLASSES).repeat_interleave(EACH)
    while True:
        yield Batch(to_uint8(inked(paths(labels))), labels)


def paths(labels: Tensor) -> Tensor:
    """Points of shape (images, points, 2), within ±0.63."""
    count, rows = len(labels), torch.arange(len(labels))
    bends = (1.3 * torch.randn(CLASSES, 2, BENDS) + 0.6 * torch.randn(CLASSES, 2, 1))[labels]
    heading = 2 * math.pi * torch.rand(CLASSES, 2, 1)[labels] + 0.12 * torch.randn(count, 2, 1)
    length = (0.8 + 1.6 * torch.rand(CLASSES, 2, 1))[labels] * torch.tensor([[1], [0.5]])

    def along(values: Tensor) -> Tensor:
        return F.interpolate(values, POINTS, mode="linear")

    angle = along(bends + 0.22 * torch.randn_like(bends)).cumsum(2) * BENDS / POINTS
    angle += heading - angle.mean(2, keepdim=True)
    pace = length / POINTS * along((0.22 * torch.randn_like(bends)).exp())
    first, second = (
        (torch.stack([angle.cos(), angle.sin()], 3) * pace[..., None]).cumsum(2).unbind(1)
    )

    # The second stroke starts on the first, or crosses it.
    on_first = torch.randint(POINTS, [CLASSES])[labels]
    on_second = (torch.randint(POINTS, [CLASSES]) * (torch.rand(CLASSES) < 0.4))[labels]
    offset = first[rows, on_first] - second[rows, on_second] + 0.03 * torch.randn(count, 2)
    has_second = (torch.rand(CLASSES, 1, 1) < 0.5)[labels]
    points = torch.cat([first, torch.where(has_second, second + offset[:, None], first)], dim=1)
    low, high = points.aminmax(dim=1, keepdim=True)
    return 1.25 * (points - (low + high) / 2) / (high - low).amax(2, keepdim=True)


def inked(points: Tensor) -> Tensor:
    """A dab at every point, with a pen of its own width for each image."""
    pixels = (torch.arange(SIDE) + 0.5) / SIDE * 2 - 1
    pen = 0.045 + 0.07 * torch.rand(len(points), 1, 1, 1)
    across, down = torch.exp(-(points[..., None] - pixels).square() / (2 * pen**2)).unbind(2)
    ink = down.transpose(1, 2) @ across
    ink /= ink.flatten(1).quantile(0.95, dim=1)[:, None, None]
    return (2.2 * (ink - 0.2)).clamp(0, 1)[:, None]


def main() -> None:
    torch.manual_seed(0)
    reuse_freed_memory()
    encoder = build_encoder(WorkerConfig("strokes", pretrained=False))
    Trainer(
        encoder,
        TRAINING,
        view=View(SIDE),
        classes=CLASSES,
        batches=STEPS,
        device=torch.device("cpu"),
        precision="auto",
        seed=0,
    ).run(doodles())
    save_weights(
        {key: value.half() for key, value in encoder.state_dict().items()}, strokes.WEIGHTS
    )


if __name__ == "__main__":
    main()
