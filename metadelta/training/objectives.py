"""What training minimises. An objective owns its heads, which are dropped afterwards."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import Training
from .augment import quarter_turns


class Objective(nn.Module):
    def __init__(self, width: int, classes: int, settings: Training) -> None:
        super().__init__()
        self.settings = settings

    def prepare(
        self, images: Tensor, labels: Tensor, random: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return the images for the encoder, and a target for each."""
        return images, labels

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError


class ClassesAndRotation(Objective):
    """MetaDelta's: each image in four rotations; a linear head for its class, one for its turn."""

    def __init__(self, width: int, classes: int, settings: Training) -> None:
        super().__init__(width, classes, settings)
        self.class_head = nn.Linear(width, classes)
        self.rotation_head = nn.Linear(width, 4)
        # Random heads would send noise into the pretrained weights during the first steps.
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def prepare(
        self, images: Tensor, labels: Tensor, random: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        copies = 4 if self.settings.rotation else 1
        turns = torch.arange(copies, device=labels.device).repeat(len(images))
        turned = torch.stack([images.rot90(turn, (2, 3)) for turn in range(copies)], dim=1)
        return turned.flatten(0, 1), torch.stack([labels.repeat_interleave(copies), turns], dim=1)

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        classes = F.cross_entropy(self.class_head(features), targets[:, 0])
        rotation = F.cross_entropy(self.rotation_head(features), targets[:, 1])
        return classes + self.settings.rotation * rotation


class Contrastive(Objective):
    """Each image must pick out the others of its class (Khosla et al. 2020).

    With `rotation`, each class of a batch is turned at random, which makes four classes of one.
    """

    temperature = 0.1

    def prepare(
        self, images: Tensor, labels: Tensor, random: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        if self.settings.rotation:
            classes, positions = labels.unique(return_inverse=True)
            turns = torch.randint(4, (len(classes),), generator=random).to(labels.device)
            images = quarter_turns(images, turns[positions])
        return images, labels

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        unit = F.normalize(features)
        itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        choice = (unit @ unit.T / self.temperature).masked_fill(itself, -1e4).log_softmax(1)
        partners = (targets[:, None] == targets) & ~itself
        return -(choice * partners).sum() / partners.sum().clamp(min=1)


OBJECTIVES = {"classes": ClassesAndRotation, "contrastive": Contrastive}
