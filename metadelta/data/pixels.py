"""Batches of images in memory: uint8 tensors of shape (images, 3, height, width)."""

import hashlib

import torch
from torch import Tensor

_FLOATS_IN_CACHE = 200_000


def to_uint8(images: Tensor) -> Tensor:
    """Convert the harness's floats in [0, 1]. Feature vectors stay as they are."""
    if images.dtype == torch.uint8 or images.dim() == 2:
        return images
    pixels = torch.empty(images.shape, dtype=torch.uint8)
    # A few at a time, so that the intermediate floats never leave the processor's cache.
    step = max(1, _FLOATS_IN_CACHE // images.shape[1:].numel())
    for source, target in zip(images.split(step), pixels.split(step), strict=True):
        target.copy_(source.mul(255).add_(0.5).clamp_(0, 255).to(torch.int32))
    return pixels


def to_floats(images: Tensor) -> Tensor:
    return images.float().div_(255) if images.dtype == torch.uint8 else images


def fingerprints(images: Tensor) -> list[bytes]:
    """A key for each image that depends on its shape and every pixel."""
    shape = repr(tuple(images.shape[1:])).encode()
    return [shape + hashlib.sha256(image).digest() for image in images.contiguous().numpy()]
