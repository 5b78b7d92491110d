"""Linear layers in int8, for processors without bfloat16 instructions. It needs torch alone."""

import platform

import torch
from torch import Tensor, nn

from ..config import Precision
from ..errors import MetaDeltaError
from ..system.devices import number_type

# Without the VNNI instructions, two products are summed in 16 bits, which 8-bit weights overflow.
_WEIGHT_LIMIT = 63
_MIN_WIDTH = 96  # In a narrower layer, rounding the input costs more than int8 saves.


def has_int8(device: torch.device) -> bool:
    is_x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    is_vectorised = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return is_x86 and is_vectorised and hasattr(torch.ops.onednn, "qlinear_pointwise")


def uses_int8(device: torch.device, precision: Precision) -> bool:
    """For "auto", whether the device has int8 kernels and nothing else faster than float32."""
    if precision == "int8" and not has_int8(device):
        raise MetaDeltaError(
            f"The precision int8 needs an x86 CPU with AVX2, which {device} is not. Use auto."
        )
    is_wanted = precision in ("auto", "int8") and number_type(device, precision) == torch.float32
    return is_wanted and has_int8(device)


class Int8Linear(nn.Module):
    """Each token is rounded on its own scale, so an image's features never depend on its batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        # Some models read a layer's weights or sizes without calling it.
        self.weight, self.bias = layer.weight, layer.bias
        self.in_features, self.out_features = layer.in_features, layer.out_features
        weight = layer.weight.detach()
        self._scales = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_LIMIT
        rounded = (weight / self._scales[:, None]).round()
        self._packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()
        self._sums_and_bias = torch.stack([rounded.sum(1) * self._scales, bias])

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dim() < 3:  # One vector an image is too little work to be worth the error.
            return nn.functional.linear(inputs, self.weight, self.bias)
        tokens = inputs.flatten(0, -2)
        low = tokens.amin(1, keepdim=True)
        step = (tokens.amax(1, keepdim=True) - low).clamp(min=1e-6) / 255
        # A cast straight to uint8 is not vectorised.
        levels = (tokens * (1 / step)).add_(0.5 - low / step).short().byte()
        products = torch.ops.onednn.qlinear_pointwise(
            *(levels, 1.0, 0),
            *(self._packed, self._scales, self._zero_points, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
        offsets = torch.cat([low, torch.ones_like(low)], dim=1)
        outputs = products.mul_(step).addmm_(offsets, self._sums_and_bias)
        return outputs.unflatten(0, inputs.shape[:-1])


def quantise(module: nn.Module) -> None:
    """Replace the module's wide linear layers, in place."""
    for name, child in module.named_children():
        if type(child) is nn.Linear and min(child.weight.shape) >= _MIN_WIDTH:
            setattr(module, name, Int8Linear(child))
        else:
            quantise(child)
