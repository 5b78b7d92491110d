"""Folding batch norms into the convolutions before them, which spares a pass over the map."""

import copy
from contextlib import suppress
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..config import View
from .encoder import Encoder

_PROBE_SIDE = 64


@torch.no_grad()
def folded_copy(encoder: Encoder) -> Encoder:
    """A copy for inference. It is left unfolded if folding would change its features."""
    frozen = copy.deepcopy(encoder).eval().requires_grad_(False)
    if not (pairs := _neighbours(frozen)):
        return frozen
    pattern = torch.arange(3 * _PROBE_SIDE**2).sin().abs().view(1, 3, _PROBE_SIDE, _PROBE_SIDE)

    def probe() -> Tensor:
        return torch.cat(list(frozen(pattern, View(_PROBE_SIDE)).values()), dim=1)

    with suppress(Exception):  # A user's network may refuse an image of this size in any way.
        before = probe()
        for parent, first, second in pairs:
            convolution, norm = getattr(parent, first), getattr(parent, second)
            setattr(parent, first, fuse_conv_bn_eval(convolution, norm))
            setattr(parent, second, getattr(norm, "act", nn.Identity()))  # timm's norms activate.
        # Layers that are declared in a row need not run in a row.
        if (probe() - before).norm() <= 1e-4 * before.norm():
            return frozen
    return copy.deepcopy(encoder).eval().requires_grad_(False)


def _neighbours(network: nn.Module) -> list[tuple[nn.Module, str, str]]:
    """Each convolution that is declared just before a batch norm, as their parent and names."""
    return [
        (parent, first, second)
        for parent in network.modules()
        for (first, convolution), (second, norm) in pairwise(parent.named_children())
        if type(convolution) is nn.Conv2d
        and isinstance(norm, nn.BatchNorm2d)
        and norm.track_running_stats
        and norm.num_features == convolution.out_channels
    ]
