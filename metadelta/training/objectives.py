"""What training minimises. An objective owns its heads, which are dropped afterwards."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import Training
from ..decoders.prototypes import class_means, membership
from ..system.devices import send, upload
from .augment import quarter_turns


class Objective(nn.Module):
    """A loss on features of this `width`, for labels below `classes`."""

    # Whether `prepare` gets its labels on the CPU, where reading them makes no card wait.
    reads_labels = False

    def __init__(self, width: int, classes: int, settings: Training) -> None:
        super().__init__()
        self.settings = settings

    def prepare(
        self, images: Tensor, labels: Tensor, random: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return the images for the encoder, and a target for each."""
        return images, labels

    def start_from(self, features: Tensor, labels: Tensor) -> None:
        """Set the heads from the untrained features, of shape (images, width), of a sample."""

    def targets_of(self, labels: Tensor) -> Tensor:
        """The targets of images that `prepare` has not changed."""
        return labels

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        """The loss of features of shape (images, width)."""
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
        turns = torch.zeros_like(labels)
        if self.settings.rotation:
            turns = torch.arange(4, device=labels.device).repeat(len(images))
            images = torch.stack([images.rot90(turn, (2, 3)) for turn in range(4)], 1).flatten(0, 1)
            labels = labels.repeat_interleave(4)
        return images, torch.stack([labels, turns], dim=1)

    def targets_of(self, labels: Tensor) -> Tensor:
        return torch.stack([labels, torch.zeros_like(labels)], dim=1)

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        logits = self.class_head(F.dropout(features, self.settings.dropout))
        classes = F.cross_entropy(logits, targets[:, 0], label_smoothing=self.settings.smoothing)
        rotation = F.cross_entropy(self.rotation_head(features), targets[:, 1])
        return classes + self.settings.rotation * rotation


class CosineClasses(ClassesAndRotation):
    """The same two losses for short training, with each image in one rotation.

    The class head is a cosine classifier that starts at the class means, so the encoder gets a
    useful gradient from the first step.
    """

    scale = 12.0

    def __init__(self, width: int, classes: int, settings: Training) -> None:
        super().__init__(width, classes, settings)
        random = torch.Generator().manual_seed(0)
        self.class_head.weight.data = F.normalize(torch.randn(classes, width, generator=random))

    def start_from(self, features: Tensor, labels: Tensor) -> None:
        classes, positions = labels.unique(return_inverse=True)
        means = class_means(F.normalize(features - features.mean(0)), membership(positions))
        self.class_head.weight.data[classes] = F.normalize(means)

    def prepare(
        self, images: Tensor, labels: Tensor, random: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        if not self.settings.rotation:
            return images, self.targets_of(labels)
        turns = upload(torch.randint(4, (len(labels),), generator=random), labels.device)
        return quarter_turns(images, turns), torch.stack([labels, turns], dim=1)

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        # Pretrained features share a large common part, which drifts as they are tuned.
        centred = features - features.mean(0)
        scaled = self.scale * F.normalize(F.dropout(centred, self.settings.dropout))
        logits = scaled @ F.normalize(self.class_head.weight).T
        classes = F.cross_entropy(logits, targets[:, 0], label_smoothing=self.settings.smoothing)
        rotation = F.cross_entropy(self.rotation_head(scaled), targets[:, 1])
        return classes + self.settings.rotation * rotation


class MetricObjective(Objective):
    """Compares the images of a batch with one another, and so has no head.

    With `rotation`, each class of a batch is turned at random, which makes four classes of one.
    """

    reads_labels = True

    def prepare(
        self, images: Tensor, labels: Tensor, random: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        if self.settings.rotation:
            classes, positions = labels.unique(return_inverse=True)
            turns = torch.randint(4, (len(classes),), generator=random)
            images = quarter_turns(images, send(turns[positions], images.device))
        return images, labels


class Contrastive(MetricObjective):
    """Each image must pick out the others of its class (Khosla et al. 2020)."""

    temperature = 0.1

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        unit = F.normalize(features)
        itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        choice = (unit @ unit.T / self.temperature).masked_fill(itself, -1e4).log_softmax(1)
        partners = (targets[:, None] == targets) & ~itself
        return -(choice * partners).sum() / partners.sum().clamp(min=1)


class Histogram(MetricObjective):
    """The chance that a pair of two classes is more alike than a pair of one class.

    With h⁺ and h⁻ the histograms of their cosines, it is Σᵣ h⁻ᵣ Σ_{q≤r} h⁺_q (Ustinova and
    Lempitsky 2016).
    """

    bins = 200

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        unit = F.normalize(features)
        first, second = torch.triu_indices(len(unit), len(unit), 1, device=unit.device)
        cosines, same = (unit @ unit.T)[first, second], targets[first] == targets[second]
        return self._histogram(cosines, ~same) @ self._histogram(cosines, same).cumsum(0)

    def _histogram(self, cosines: Tensor, counted: Tensor) -> Tensor:
        """Each value is shared between its two nearest bins, which gives it a gradient."""
        position = (cosines + 1) / 2 * (self.bins - 1)
        below = position.detach().long().clamp(0, self.bins - 2)
        # Uncounted pairs add 0, since picking rows by a mask would wait for a card.
        counts = cosines.new_zeros(self.bins).index_add(0, below, (below + 1 - position) * counted)
        counts = counts.index_add(0, below + 1, (position - below) * counted)
        return counts / counted.sum().clamp(min=1)


class Prototypical(MetricObjective):
    """Each image must be nearest to the mean of the rest of its class (Snell et al. 2017)."""

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        labels, members, means = batch_classes(features, targets)
        counts = members.sum(0)
        sizes = counts[labels]
        distances = (features[:, None] - means).square().sum(2)
        # Without an image, its class's mean lies n / (n − 1) times as far from it.
        stretch = (sizes / (sizes - 1).clamp(min=1)).square()
        logits = -distances * (1 + members * (stretch[:, None] - 1))
        losses = F.cross_entropy(logits.masked_fill(counts == 0, -1e30), labels, reduction="none")
        return (losses * (sizes > 1)).sum() / (sizes > 1).sum().clamp(min=1)


def batch_classes(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A batch's labels from 0, their one-hot rows, and the mean features of each column.

    Counting the classes would wait for a card. So there a class takes the number of its first
    image, and the other columns are empty.
    """
    if targets.is_cpu:
        labels = targets.unique(return_inverse=True)[1]
        members = membership(labels)
    else:
        labels = (targets[:, None] == targets).float().argmax(1)
        members = (labels[:, None] == torch.arange(len(labels), device=labels.device)).float()
    return labels, members, members.T @ features / members.sum(0).clamp(min=1)[:, None]


OBJECTIVES = {
    "classes": ClassesAndRotation,
    "cosine": CosineClasses,
    "contrastive": Contrastive,
    "histogram": Histogram,
    "prototypical": Prototypical,
}
