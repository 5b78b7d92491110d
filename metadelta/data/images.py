"""The one image reader. Whatever the file holds, an upright 8-bit RGB square comes out."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..errors import MetaDeltaError

MAX_PIXELS = 120_000_000

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # Our limit applies.


def read_image(path: Path, size: int) -> np.ndarray:
    """Return uint8 pixels of shape (3, size, size), resized as the official harness does."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (4 * size, 4 * size))  # Large JPEGs decode at a reduced size.
            square = _to_rgb(ImageOps.exif_transpose(image)).resize(
                (size, size), Image.Resampling.BILINEAR
            )
    except Image.DecompressionBombError as error:
        raise MetaDeltaError(f"{path} has over {MAX_PIXELS:,} pixels. Scale it down.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise MetaDeltaError(f"{path} cannot be read as an image ({error}).") from error
    return np.ascontiguousarray(np.asarray(square).transpose(2, 0, 1))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale from the narrowest usual range that holds the values: 0 to 1, or 8, 12 or 16 bits."""
    if values.dtype == np.uint8:
        return values
    brightest = values.max()
    ranges = (1, 255, 4095, 65535) if values.dtype.kind in "fb" else (255, 4095, 65535)
    white = next((limit for limit in ranges if brightest <= limit), brightest)
    if white == 4095 and not (values % 257).any():  # A dark 8-bit picture saved in 16 bits.
        white = 65535
    return np.rint(values.clip(0) * np.float32(255 / white)).astype(np.uint8)
