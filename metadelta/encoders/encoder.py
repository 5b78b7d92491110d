"""The one interface to every encoder, and its factory."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import View, WorkerConfig
from ..data.pixels import to_floats
from ..errors import MetaDeltaError
from ..features import Features
from ..plugins import is_plugin, resolve
from .backbone import Backbone
from .small import SMALL_NETWORKS


class Encoder(nn.Module):
    """Wraps a network that maps images in [0, 1] to a tensor, or to a dict of named blocks."""

    def __init__(self, network: nn.Module, blocks: Mapping[str, float]) -> None:
        super().__init__()
        self.network = network
        self.blocks = dict(blocks)

    def forward(self, images: Tensor, view: View) -> dict[str, Tensor]:
        """Return every block of the network, among them "final", on which heads are trained."""
        images = _resized_floats(images, self.input_side(view, images.shape[-1]))
        if not isinstance(self.network, Backbone):  # Which normalises first, and casts after.
            images = images.to(next(self.parameters(), images).dtype)
        output = self.network(images.flip(3) if view.flip else images)
        blocks = output if isinstance(output, dict) else {"final": output}
        if missing := {"final", *self.blocks} - set(blocks):
            raise MetaDeltaError(
                f"The encoder gives the blocks {', '.join(blocks)}, but not {min(missing)!r}."
            )
        return {name: block.flatten(1).float() for name, block in blocks.items()}

    def input_side(self, view: View, image_side: int) -> int:
        wish = view.side(image_side)
        if isinstance(self.network, Backbone):
            return self.network.input_size(wish)
        return wish or image_side

    def features(self, images: Tensor, views: tuple[View, ...]) -> Features:
        """The configured blocks, averaged over the views."""
        outputs = [self(images, view) for view in views]
        blocks = (torch.stack([output[name] for output in outputs]).mean(0) for name in self.blocks)
        return Features.of(*blocks, weights=list(self.blocks.values()))

    def last_stages(self, count: int | None) -> list[nn.Module]:
        """Every module of the last `count` stages and of what follows them."""
        modules = list(self.network.modules())
        network = self.network
        ends = network.stage_ends() if isinstance(network, Backbone) else list(network.children())
        if count is None or count >= len(ends):
            return modules
        *_, last_frozen = ends[-count - 1].modules()
        return modules[modules.index(last_frozen) + 1 :]


def build_encoder(
    worker: WorkerConfig, seed: int = 0, state: Mapping[str, Tensor] | None = None
) -> Encoder:
    """Build a worker's encoder: with `state` if given, else pretrained or seeded."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if worker.encoder in SMALL_NETWORKS or is_plugin(worker.encoder):
            network = resolve("encoder", worker.encoder, SMALL_NETWORKS)()
        else:
            pretrained = worker.pretrained and state is None
            file = worker.weights if pretrained else None
            network = Backbone(worker.encoder, list(worker.blocks), pretrained, file)
    encoder = Encoder(network, worker.blocks).eval()
    if state is not None:
        encoder.load_state_dict(state)
    return encoder


def _resized_floats(images: Tensor, size: int) -> Tensor:
    # Only the CPU can resize uint8, and it does so ten times as fast as floats.
    images = images if images.is_cpu else to_floats(images)
    if images.shape[-2:] != (size, size):
        shrinks = size < images.shape[-1]
        images = F.interpolate(images, size=(size, size), mode="bicubic", antialias=shrinks)
    return to_floats(images)
