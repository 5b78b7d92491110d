"""The one image reader. Whatever the file holds, an upright 8-bit RGB image comes out."""

import io
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

from ...errors import MetaDeltaError

MAX_PIXELS = 120_000_000

Picture = Path | bytes | np.ndarray | Image.Image

register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # Our limit applies.


def read_image(picture: Picture, size: int) -> np.ndarray:
    """Return uint8 pixels of shape (3, size, size), resized as the official harness does."""
    square = upright_rgb(picture, at_least=4 * size).resize((size, size), Image.Resampling.BILINEAR)
    return np.ascontiguousarray(np.asarray(square).transpose(2, 0, 1))


def read_thumbnail(picture: Picture, side: int) -> Image.Image:
    """Return the image in its own proportions, at no more than `side` pixels a side."""
    image = upright_rgb(picture, at_least=side)
    image.thumbnail((side, side))
    return image


def upright_rgb(picture: Picture, at_least: int) -> Image.Image:
    """A large JPEG is decoded at a reduced size, of `at_least` pixels a side."""
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(to_eight_bits(picture))
    if isinstance(picture, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(picture))
    name = picture if isinstance(picture, Path) else "A record"
    source = picture if isinstance(picture, Path) else io.BytesIO(picture)
    try:
        with Image.open(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (at_least, at_least))
            is_deep = image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", "")[:1])
            upright = ImageOps.exif_transpose(image)
            return _to_rgb(_with_low_bytes(upright, source) if is_deep else upright)
    except Image.DecompressionBombError as error:
        raise MetaDeltaError(f"{name} has over {MAX_PIXELS:,} pixels. Scale it down.") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or str(error).partition(" '")[0]
        raise MetaDeltaError(f"{name} cannot be read as an image: {reason}.") from error


def _with_low_bytes(high: Image.Image, source: Path | io.BytesIO) -> Image.Image:
    """Of 16-bit colour Pillow keeps the high bytes, which leaves 12-bit data nearly black.

    Told the opposite byte order, it gives the low bytes.
    """
    values = np.asarray(high).astype(np.uint16)
    if values[..., :3].max() >= 16:
        return high

    def swapped(layout: str) -> str:
        is_big = layout.endswith("B") or (layout.endswith("N") and sys.byteorder == "big")
        return layout[:-1] + ("L" if is_big else "B")

    with Image.open(source) as image:
        for index, tile in enumerate(image.tile):
            given: Any = tile.args
            arguments = (
                swapped(given) if isinstance(given, str) else (swapped(given[0]), *given[1:])
            )
            image.tile[index] = tile._replace(args=arguments)
        values = values << 8 | np.asarray(ImageOps.exif_transpose(image))
    channels = [to_eight_bits(part) for part in (values[..., :3], values[..., 3:]) if part.size]
    return Image.fromarray(np.dstack(channels))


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
