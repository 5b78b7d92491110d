"""Few-Shot Lifelong Learning (Mazumder et al. 2021): learn new classes without the old images."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import Lifelong, Precision, Training, View
from ..data.batches import Class, draw_batches
from ..encoders import Encoder
from .loop import Trainer
from .objectives import Objective, batch_classes

_MOST_CLASSES, _MOST_IMAGES = 16, 5  # In a batch, and of each class.


class Session(Objective):
    """A triplet loss, an L1 pull to the previous weights, and the cosine to the old prototypes."""

    def __init__(self, weights: list[nn.Parameter], old_prototypes: Tensor, pull: float) -> None:
        super().__init__(old_prototypes.shape[1], len(old_prototypes), Training())
        self._anchored = [(weight, weight.detach().clone()) for weight in weights]
        self._old, self._pull = old_prototypes.to(weights[0]), pull

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        *_, prototypes = batch_classes(features, targets)
        cosine = (F.normalize(prototypes) @ F.normalize(self._old).T).sum()
        drift = sum((now - before).abs().sum() for now, before in self._anchored)
        return triplet_loss(features, targets) + cosine + self._pull * drift


def triplet_loss(features: Tensor, labels: Tensor) -> Tensor:
    """The mean of max(0, d(anchor, positive) − d(anchor, negative)) over all triplets."""
    distances = torch.cdist(features, features)
    same = labels[:, None] == labels
    positive = same & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    triplets = positive[:, :, None] & ~same[:, None, :]
    excess = (distances[:, :, None] - distances[:, None, :]).relu()
    return (excess * triplets).sum() / triplets.sum().clamp(min=1)


def smallest(weight: Tensor, share: float) -> Tensor:
    """A mask of this share of a layer's weights, those of the least magnitude."""
    mask = torch.zeros(weight.numel(), dtype=torch.bool, device=weight.device)
    mask[weight.abs().flatten().argsort()[: round(share * weight.numel())]] = True
    return mask.view(weight.shape)


def learn_classes(
    encoder: Encoder,
    classes: list[Class],
    old_prototypes: Tensor,
    settings: Lifelong,
    view: View,
    device: torch.device,
    precision: Precision,
) -> None:
    """Train, in place, only the weights that matter least to what is already known."""
    weights = [weight for weight in encoder.to(device).parameters() if weight.dim() > 1]
    trainer = Trainer(
        encoder,
        Training(stages=None, learning_rate=settings.learning_rate),
        view=view,
        classes=len(classes),
        batches=settings.steps,
        device=device,
        precision=precision,
        seed=0,
        update_statistics=False,
        objective=Session(weights, old_prototypes, settings.pull),
    )
    for parameter in encoder.parameters():
        parameter.requires_grad_(parameter.dim() > 1)
    hooks = [weight.register_hook(smallest(weight, settings.share).mul) for weight in weights]
    trainer.run(draw_batches(classes, _MOST_CLASSES, _MOST_IMAGES, seed=[0]))
    for hook in hooks:
        hook.remove()
    encoder.zero_grad()
    encoder.cpu()
