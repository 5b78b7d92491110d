"""Small networks that are trained from scratch on small images."""

from torch import nn


def conv4() -> nn.Module:
    """Four convolutions, for images of about 28 px. Position is kept, on a 3 × 3 grid."""

    def stage(inputs: int, outputs: int, *ending: nn.Module) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), *ending)

    return nn.Sequential(
        stage(3, 32, nn.MaxPool2d(2)),
        stage(32, 96, nn.MaxPool2d(2)),
        stage(96, 128),
        stage(128, 128, nn.AdaptiveMaxPool2d(3)),
        nn.Sequential(nn.Flatten(), nn.Linear(128 * 9, 256, bias=False), nn.BatchNorm1d(256)),
    )


SMALL_NETWORKS = {"conv4": conv4}
