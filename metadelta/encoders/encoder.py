"""The one interface to every encoder, and its factory."""

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import Training, View, WorkerConfig
from ..config.plugins import is_plugin, resolve
from ..data.pixels import to_floats
from ..errors import MetaDeltaError
from ..features import Features
from ..system.devices import seeded
from . import strokes
from .backbone import Backbone
from .small import SMALL_NETWORKS, Stages
from .tail import TUNED, Tail, copy_tail
from .timm_models import SkipRandomInit
from .vectors import VECTOR_NETWORKS
from .weights import load_weights

PRETRAINED_MEMBER = "encoder"  # The one member of the learner that 'metadelta pretrain' saves.


class Encoder(nn.Module):
    """Wraps a network that maps images in [0, 1] to a tensor, or to a dict of named blocks.

    With `inputs`, the network takes vectors of that length in place of images.
    """

    def __init__(
        self, network: nn.Module, blocks: Mapping[str, float], inputs: int | None = None
    ) -> None:
        super().__init__()
        self.network = network
        self.blocks, self.inputs = dict(blocks), inputs
        self.tail: Tail | None = None  # It gives the block "tuned".

    def forward(self, images: Tensor, view: View) -> dict[str, Tensor]:
        """Return every block of the network, among them "final", on which heads are trained."""
        with ExitStack() as hooks:
            tapped = hooks.enter_context(self.tail.tapping(self.network)) if self.tail else []
            output = self.network(self._prepared(images, view))
        blocks = output if isinstance(output, dict) else {"final": output}
        if self.tail and TUNED in self.blocks:
            blocks[TUNED] = self.tail(tapped[0])
        if missing := {"final", *self.blocks} - set(blocks):
            raise MetaDeltaError(
                f"The encoder gives the blocks {', '.join(blocks)}, but not {min(missing)!r}."
            )
        return {name: block.flatten(1).float() for name, block in blocks.items()}

    def trunk(self, images: Tensor, view: View) -> Tensor:
        """The activations that the tail reads."""
        assert self.tail
        with self.tail.tapping(self.network, trunk_only=True) as tapped:
            self.network(self._prepared(images, view))
        return tapped[0]

    @property
    def trained_part(self) -> nn.Module:
        """The tail if there is one, or else the whole encoder."""
        return self.tail or self

    def with_tail(self, settings: Training) -> "Encoder":
        """An encoder on the same frozen network, with a copy of its last stages as a new block."""
        frozen = {name: weight for name, weight in self.blocks.items() if name != TUNED}
        blocks = frozen | {TUNED: settings.tuned_weight * sum(frozen.values())}
        encoder = Encoder(self.network, blocks).eval()
        encoder.tail = encoder.copy_of_last_stages(settings.stages)
        return encoder

    def copy_of_last_stages(self, count: int | None) -> Tail:
        """A tail that starts out as the last `count` stages. The first stage is always trunk."""
        network, ends = self.network, self._stage_ends()
        if self.inputs or len(ends) < 2:
            raise MetaDeltaError("The encoder has no trunk to share. Set its tuned_weight to 0.")
        device = next(self.parameters(), torch.empty(0)).device
        blank = self._prepared(torch.zeros(1, 3, 64, 64, device=device), View(64))
        model = network.model if isinstance(network, Backbone) else network
        return copy_tail(
            network,
            ends[max(0, len(ends) - 1 - (count or len(ends)))],
            partial(getattr(model, "forward_features", model), blank),
            getattr(model, "num_prefix_tokens", 0),
        )

    def input_shape(self, image_side: int) -> tuple[int, ...]:
        return (self.inputs,) if self.inputs else (3, image_side, image_side)

    def input_side(self, view: View, image_side: int) -> int:
        wish = view.side(image_side)
        if isinstance(self.network, Backbone):
            return self.network.input_size(wish)
        return wish or getattr(self.network, "own_size", None) or image_side

    def features(self, images: Tensor, views: tuple[View, ...]) -> Features:
        """The configured blocks, averaged over the views."""
        outputs = [self(images, view) for view in views]
        blocks = (torch.stack([output[name] for output in outputs]).mean(0) for name in self.blocks)
        return Features.of(*blocks, weights=list(self.blocks.values()))

    def last_stages(self, count: int | None) -> list[nn.Module]:
        """Every module of the last `count` stages and of what follows them."""
        modules, ends = list(self.network.modules()), self._stage_ends()
        if count is None or count >= len(ends):
            return modules
        *_, last_frozen = ends[-count - 1].modules()
        return modules[modules.index(last_frozen) + 1 :]

    def _stage_ends(self) -> list[nn.Module]:
        network = self.network
        return network.stage_ends() if isinstance(network, Backbone) else list(network.children())

    def _prepared(self, images: Tensor, view: View) -> Tensor:
        if not self.inputs:
            images = _resized_floats(images, self.input_side(view, images.shape[-1]))
        if not isinstance(self.network, Backbone):  # A backbone normalises first, and casts after.
            images = images.to(next(self.parameters(), images).dtype)
        return images.flip(3) if view.flip else images


def build_encoder(
    worker: WorkerConfig, seed: int = 0, state: Mapping[str, Tensor] | None = None
) -> Encoder:
    """Build a worker's encoder: with `state` if given, else pretrained or seeded."""
    if state is None and worker.weights and not Path(worker.weights).exists():
        raise MetaDeltaError(f"There is no weights file for {worker.encoder} at {worker.weights}.")
    if state is None and worker.weights and Path(worker.weights).is_dir():
        state = load_weights(Path(worker.weights, f"{PRETRAINED_MEMBER}.safetensors"))
    elif state is None and worker.pretrained and worker.encoder == "strokes":
        state = load_weights(strokes.WEIGHTS)
    with seeded(seed):
        network = _network(worker, has_state=state is not None)
    encoder = Encoder(network, worker.blocks, worker.inputs).eval()
    if TUNED in worker.blocks:
        encoder.tail = encoder.copy_of_last_stages(worker.training.stages)
    if state is not None:
        try:
            encoder.load_state_dict(state)
        except RuntimeError as error:
            raise MetaDeltaError(
                f"The weights{f' in {worker.weights}' if worker.weights else ''} are not those "
                f"of {worker.encoder}. Name the encoder that they were trained as."
            ) from error
    return encoder


def _network(worker: WorkerConfig, has_state: bool) -> nn.Module:
    pretrained = worker.pretrained and not has_state
    name, blocks = worker.encoder, [block for block in worker.blocks if block != TUNED]
    if name not in SMALL_NETWORKS | VECTOR_NETWORKS and not is_plugin(name):
        with SkipRandomInit() if has_state else nullcontext():
            return Backbone(name, blocks, pretrained, worker.weights if pretrained else None)
    if pretrained and worker.weights and not is_plugin(name):
        raise MetaDeltaError(f"{worker.weights} is not a folder from 'metadelta pretrain'.")
    if name in VECTOR_NETWORKS:
        if not worker.inputs:
            raise MetaDeltaError(f"The encoder {name} takes vectors, not images.")
        return VECTOR_NETWORKS[name](worker.inputs)
    network = resolve("encoder", name, SMALL_NETWORKS)()
    if isinstance(network, Stages):
        network.tap(blocks)
    return network


def _resized_floats(images: Tensor, size: int) -> Tensor:
    if images.shape[-2:] == (size, size):
        return to_floats(images)
    shrinks = size < images.shape[-1]
    resize = partial(F.interpolate, size=(size, size), mode="bicubic", antialias=shrinks)
    # Only the CPU can resize uint8, and it does so ten times as fast as floats.
    if images.is_cpu:
        return to_floats(resize(images))
    # Bicubic weights overshoot at edges, which uint8 cuts off.
    return resize(to_floats(images)).clamp(0, 1) if images.dtype == torch.uint8 else resize(images)
