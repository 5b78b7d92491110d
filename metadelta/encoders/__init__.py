"""Encoders: images in, blocks of features out."""

from .encoder import Encoder, build_encoder
from .inference import FrozenEncoder

__all__ = ["Encoder", "FrozenEncoder", "build_encoder"]
