"""A copy of a network's last stages, which is tuned while the original stays frozen.

Both read the activations of the earlier stages, the trunk, so that is computed only once.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from torch import Tensor, nn

from ..errors import MetaDeltaError

TUNED = "tuned"  # The name of the feature block that a tail gives.


class Tail(nn.Module):
    """Maps a trunk's activations to one vector an image.

    Activations are feature maps (images, channels, height, width), which end as their mean; or
    tokens (images, tokens, channels), which end as the first token beside the patches' mean.
    """

    def __init__(self, trunk_end: str, layers: list[nn.Module], prefix_tokens: int) -> None:
        super().__init__()
        self.trunk_end, self.prefix_tokens = trunk_end, prefix_tokens
        self.layers = nn.Sequential(*copy.deepcopy(layers))

    def forward(self, activations: Tensor) -> Tensor:
        output = self.layers(activations).float()
        if output.dim() == 4:
            return output.mean((2, 3))
        patches = output[:, self.prefix_tokens :].mean(1)
        return torch.cat([output[:, 0], patches], dim=1) if self.prefix_tokens else patches

    @contextmanager
    def tapping(self, network: nn.Module, trunk_only: bool = False) -> Iterator[list[Tensor]]:
        """Yield a list that gets the trunk's output when the network runs."""
        tapped: list[Tensor] = []

        def tap(module: nn.Module, inputs: object, output: Tensor) -> None:
            tapped.append(output)
            if trunk_only:
                raise _TrunkDone

        hook = network.get_submodule(self.trunk_end).register_forward_hook(tap)
        with hook, suppress(_TrunkDone):
            yield tapped


def copy_tail(
    network: nn.Module, trunk_end: nn.Module, run: Callable[[], object], prefix_tokens: int
) -> Tail:
    """Copy the layers that follow `trunk_end`, which are found by watching `run` call them."""
    calls: list[tuple[nn.Module, Tensor | None, object]] = []  # In the order in which they ended.

    def watch(module: nn.Module, inputs: tuple, options: dict, output: object) -> None:
        is_plain = len(inputs) == 1 and not any(isinstance(o, Tensor) for o in options.values())
        calls.append((module, inputs[0] if is_plain else None, output))

    with ExitStack() as hooks, torch.no_grad():
        for module in network.modules():
            hooks.enter_context(module.register_forward_hook(watch, with_kwargs=True))
        run()
    position = next(i for i, (module, _, _) in enumerate(calls) if module is trunk_end)
    layers = []
    while followers := [
        i
        for i, (_, given, output) in enumerate(calls)
        if i > position and given is calls[position][2] and _has_positions(output)
    ]:
        # An outer module ends after those inside it, and may be followed by an in-place one.
        position = next(i for i in followers if not _is_inside(i, followers, calls))
        layers.append(calls[position][0])
    if not any(list(layer.parameters()) for layer in layers):
        raise MetaDeltaError(
            "The encoder's last stages cannot run apart from its trunk. "
            "Set its training.tuned_weight to 0, which tunes them in place."
        )
    name = next(name for name, module in network.named_modules() if module is trunk_end)
    return Tail(name, layers, prefix_tokens)


class _TrunkDone(Exception):
    pass


def _has_positions(output: object) -> bool:
    return isinstance(output, Tensor) and output.dim() > 2


def _is_inside(index: int, others: list[int], calls: list[tuple]) -> bool:
    module = calls[index][0]
    return any(i > index and module in list(calls[i][0].modules())[1:] for i in others)
