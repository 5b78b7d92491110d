"""Tracing torch code to ONNX, with stand-ins for the operations that ONNX lacks."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

_OPSET = 20  # The first with AffineGrid and Gelu.


def trace(function: Callable[[Tensor], Sequence[Tensor]], example: Tensor) -> onnx.ModelProto:
    """A graph for inputs of the example's shape. A branch on the input's values is an error."""

    class Traced(nn.Module):
        def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
            with _Portable():
                return tuple(function(inputs))

    with silenced():
        with torch.no_grad():
            program = torch.export.export(Traced().eval(), (example,), strict=False)
        converted = torch.onnx.export(program, opset_version=_OPSET, verbose=False)
    assert converted
    return converted.model_proto


@contextmanager
def silenced() -> Iterator[None]:
    """ONNX's tools warn of their own internals, and print the whole graph when they fail."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


class _Portable(TorchFunctionMode):
    """Computes at once whatever does not depend on the input, and swaps in the stand-ins.

    So a decoder may solve equations in its examples, or branch on them, as ONNX could not.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        is_traced = any(is_fake(leaf) for leaf in tree_leaves((args, kwargs)))
        # An empty tensor is about to be filled, perhaps with values from the input.
        if not is_traced and name not in ("empty", "new_empty"):
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                return function(*args, **kwargs)
        if name in _STAND_INS:
            with self:
                result = _STAND_INS[name](*args, **kwargs)
            if result is not NotImplemented:
                return result
        return function(*args, **kwargs)


def _interpolate(images: Tensor, size: Any = None, **options: Any) -> Any:
    """torch resizes uint8 across and then down, and rounds and clamps after each pass."""
    if images.dtype != torch.uint8 or options["mode"] != "bicubic" or size is None:
        return NotImplemented
    pixels = images.float()
    for length in reversed(size):
        identity = torch.eye(pixels.shape[-1], dtype=torch.float64)
        # The leading axes stay, so that quantisation does not take this for a linear layer.
        weights = F.interpolate(identity[None, None], (len(identity), length), **options)
        # Its weights are 16-bit fixed-point numbers, with as many fractional bits as will fit.
        unit = 2 ** math.floor(math.log2((2**15 - 1) / weights.max()))
        weights = ((weights * unit).round() / unit).float()
        pixels = (pixels @ weights + 0.5).floor().clamp(0, 255).mT
    return pixels.to(torch.uint8)


def _adaptive_pool(reduce: Callable[[Tensor, int], Tensor]) -> Callable[..., Any]:
    """ONNX has only windows of one size, at even steps."""

    def pool(maps: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        counts = (output_size,) * 2 if isinstance(output_size, int) else tuple(output_size)
        if return_indices or None in counts:
            return NotImplemented
        for axis, count in zip((-2, -1), counts, strict=True):
            side = maps.shape[axis]
            spans = [(i * side // count, math.ceil((i + 1) * side / count)) for i in range(count)]
            windows = [maps.narrow(axis, start, end - start) for start, end in spans]
            maps = torch.stack([reduce(window, axis) for window in windows], axis)
        return maps

    return pool


def _median(values: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return NotImplemented
    middle = (values.shape[dim] - 1) // 2
    median, index = (part.narrow(dim, middle, 1) for part in values.sort(dim))
    pair = (median, index) if keepdim else (median.squeeze(dim), index.squeeze(dim))
    return torch.return_types.median(pair)


def _cdist(rows: Tensor, columns: Tensor, p: float = 2, compute_mode: str = "") -> Any:
    if p != 2:
        return NotImplemented
    lengths = rows.square().sum(-1, keepdim=True) + columns.square().sum(-1, keepdim=True).mT
    return (lengths - 2 * rows @ columns.mT).clamp(min=0).sqrt()


def _solve_triangular(matrix: Tensor, targets: Tensor, **options: Any) -> Any:
    if is_fake(matrix) or not options.get("left", True):
        return NotImplemented
    identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype)
    return torch.linalg.solve_triangular(matrix, identity, **options) @ targets


# By the name of torch's function. One that returns NotImplemented leaves the call as it is.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "interpolate": _interpolate,
    "adaptive_avg_pool2d": _adaptive_pool(torch.mean),
    "adaptive_max_pool2d": _adaptive_pool(torch.amax),
    "median": _median,
    "cdist": _cdist,
    "linalg_solve_triangular": _solve_triangular,
}
