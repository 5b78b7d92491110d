"""Networks for small images, to be trained from scratch.

timm and torchvision take seconds to import, so only the networks that use them import them.
"""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor, nn

from ..errors import MetaDeltaError
from .pooling import POOLINGS
from .strokes import strokes


class Stages(nn.Sequential):
    """Stages that give feature maps, then one that gives the block "final".

    The other blocks are a pooling and a stage, counted from 0, as in "mean.2".
    """

    own_size: int | None = 32
    _taps: Sequence[tuple[str, int]] = ()

    def tap(self, blocks: Sequence[str]) -> None:
        known = {f"{p}.{depth}": (p, depth) for p in POOLINGS for depth in range(len(self) - 1)}
        if unknown := set(blocks) - {"final", *known}:
            raise MetaDeltaError(
                f"The encoder has no block {min(unknown)!r}. Use 'final', or one of "
                f"{', '.join(POOLINGS)} with a depth below {len(self) - 1}."
            )
        self._taps = [known[block] for block in blocks if block != "final"]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        outputs = []
        for stage in self:
            outputs.append(images := stage(images))
        taps = {f"{p}.{depth}": POOLINGS[p](outputs[depth].float()) for p, depth in self._taps}
        return {"final": outputs[-1], **taps}


class Centred(nn.Module):
    """Brings pixels to about zero mean and unit spread."""

    def forward(self, images: Tensor) -> Tensor:
        return (images - 0.5) * 4


def conv4() -> Stages:
    """Four convolutions, for images of about 28 px. Position is kept, on a 3 × 3 grid."""

    def stage(inputs: int, outputs: int, *ending: nn.Module) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), *ending)

    network = Stages(
        stage(3, 32, nn.MaxPool2d(2)),
        stage(32, 96, nn.MaxPool2d(2)),
        stage(96, 128),
        stage(128, 128, nn.AdaptiveMaxPool2d(3)),
        nn.Sequential(nn.Flatten(), nn.Linear(128 * 9, 256, bias=False), nn.BatchNorm1d(256)),
    )
    network.own_size = None
    return network


def lenet5() -> Stages:
    """LeCun et al. 1998, with ReLUs, max pooling and more channels, as is usual today."""
    return _stages(
        [nn.Conv2d(3, 20, 5), nn.MaxPool2d(2), nn.ReLU()],
        [nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()],
        [nn.AdaptiveAvgPool2d(5), nn.Flatten(), *_dense(50 * 25, 500, 128)],
    )


def alexnet() -> Stages:
    """torchvision's convolutions, the first without its stride, and narrower dense layers."""
    from torchvision import models

    layers = list(models.alexnet(num_classes=1).features)
    layers[0] = nn.Conv2d(3, 64, 3, padding=1)
    head = [nn.AdaptiveAvgPool2d(3), nn.Flatten(), *_dense(256 * 9, 1024, 1024)]
    return _initialised(_stages(*_split_after_pooling(layers), head))


def vgg(layout: str) -> Stages:
    """torchvision's, with batch norm. At 32 px the dense layers would see a single position."""
    from torchvision import models

    layers = list(models.vgg.make_layers(models.vgg.cfgs[layout], batch_norm=True))
    return _initialised(_stages(*_split_after_pooling(layers[:-1]), _mean()))


def googlenet() -> Stages:
    """torchvision's, with a stem that does not stride."""
    from torchvision import models

    network = models.GoogLeNet(aux_logits=False, init_weights=False)
    network.conv1.conv, network.maxpool1 = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    *layers, _pooling, _dropout, _head = network.children()
    return _stages(*_split_after_pooling(layers), _mean())


def resnet(name: str) -> Stages:
    """timm's, with a stem that does not stride."""
    import timm

    network: nn.Module = timm.create_model(name, num_classes=0)
    stem = [nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU(inplace=True)]
    layers = [[network.get_submodule(f"layer{number}")] for number in range(1, 5)]
    return _stages(stem, *layers, _mean())


def _stages(first: list[nn.Module], *others: list[nn.Module]) -> Stages:
    return Stages(*(nn.Sequential(*layers) for layers in ([Centred(), *first], *others)))


def _split_after_pooling(layers: list[nn.Module]) -> list[list[nn.Module]]:
    stages: list[list[nn.Module]] = [[]]
    for layer in layers:
        stages[-1].append(layer)
        if isinstance(layer, nn.MaxPool2d):
            stages.append([])
    return [stage for stage in stages if stage]


def _dense(inputs: int, hidden: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs)]


def _mean() -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]


def _initialised(network: Stages) -> Stages:
    """torch's default lets the signal fade through a deep stack with no shortcuts."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return network


SMALL_NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "strokes": strokes,
    "conv4": conv4,
    "lenet5_32px": lenet5,
    "alexnet_32px": alexnet,
    "vgg16_32px": partial(vgg, "D"),
    "vgg19_32px": partial(vgg, "E"),
    "googlenet_32px": googlenet,
    "resnet18_32px": partial(resnet, "resnet18"),
    "resnet34_32px": partial(resnet, "resnet34"),
}
