"""Any timm model, with its own normalisation, read out at several depths."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import MetaDeltaError
from .pooling import POOLINGS
from .timm_models import create_timm_model


class Backbone(nn.Module):
    """Blocks are named "final" (the pre-logits), or a pooling and a depth, as in "mean.3".

    Depths are timm's feature stages, from 0. "token" is a transformer's class token.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, name: str, blocks: Sequence[str], pretrained: bool, file: str | None
    ) -> None:
        super().__init__()
        self.model: Any = create_timm_model(name, pretrained, file)
        settings = self.model.pretrained_cfg
        self.register_buffer("mean", torch.tensor(settings["mean"]).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(settings["std"]).view(-1, 1, 1))
        self._own_size: int = settings["input_size"][-1]
        self._resizable = getattr(self.model, "dynamic_img_size", False)
        self._fixed = settings.get("fixed_input_size", False) and not self._resizable
        self._has_token = getattr(self.model, "cls_token", None) is not None and self._resizable
        self._taps = {block: self._parse(name, block) for block in blocks if block != "final"}

    def input_size(self, wish: int | None) -> int:
        """The nearest size that the model takes."""
        if wish is None or self._fixed:
            return self._own_size
        step = self.model.patch_embed.patch_size[0] if self._resizable else 1
        return max(1, round(wish / step)) * step

    def stage_ends(self) -> list[nn.Module]:
        modules = dict(self.model.named_modules())
        names = [stage["module"] for stage in getattr(self.model, "feature_info", [])]
        return [modules[name] for name in names if name in modules]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        images = ((images - self.mean) / self.deviation).to(next(self.parameters()).dtype)
        if not self._taps:
            return {
                "final": self.model.forward_head(
                    self.model.forward_features(images), pre_logits=True
                )
            }
        depths = sorted({depth for _, depth in self._taps.values()})
        options = {"return_prefix_tokens": True} if self._has_token else {}
        last, outputs = self.model.forward_intermediates(
            images, indices=depths, norm=True, **options
        )
        blocks = {"final": self.model.forward_head(last, pre_logits=True)}
        for block, (pooling, depth) in self._taps.items():
            output = outputs[depths.index(depth)]
            feature_map, tokens = output if self._has_token else (output, output)
            blocks[block] = (
                tokens[:, 0] if pooling == "token" else POOLINGS[pooling](feature_map.float())
            )
        return blocks

    def _parse(self, name: str, block: str) -> tuple[str, int]:
        pooling, _, depth = block.partition(".")
        poolings = [*POOLINGS, *["token"] * self._has_token]
        stages = len(self.model.feature_info) if hasattr(self.model, "forward_intermediates") else 0
        if pooling not in poolings or not depth.isdigit() or int(depth) >= stages:
            choices = "'final'"
            if stages:
                choices += f", or one of {', '.join(poolings)} with a depth below {stages}"
            raise MetaDeltaError(f"{name} has no block {block!r}. Use {choices}.")
        return pooling, int(depth)
