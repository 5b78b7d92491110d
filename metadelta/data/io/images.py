"""The one image reader. Whatever the file holds, an upright 8-bit RGB image comes out."""

import io
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError

from ...errors import MetaDeltaError
from .arrays import to_eight_bits
from .formats import loaded, read_header

MAX_PIXELS = 120_000_000  # This limits one image, and all that are being decoded at once.

Picture = Path | bytes | np.ndarray | Image.Image

_PALE = 224  # A drawing with nothing darker than this would vanish on white.
_STRIP_PIXELS = 2**20
_TURNS: dict[object, Image.Transpose] = {  # The keys are EXIF orientations.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # Our limit applies.
# The C library keeps freed blocks of up to 32 MB for the thread that used them, so that with
# Pillow's 16 MB blocks every thread would go on holding the memory of its largest image.
Image.core.set_block_size(max(Image.core.get_block_size(), 64 * 2**20))


def read_image(picture: Picture, size: int) -> np.ndarray:
    """Return uint8 pixels of shape (3, size, size), resized as the official harness does."""
    with ExitStack() as held:
        square = _decode(picture, 4 * size, held).resize((size, size), Image.Resampling.BILINEAR)
    return np.ascontiguousarray(np.asarray(square).transpose(2, 0, 1))


def read_thumbnail(picture: Picture, side: int) -> Image.Image:
    """Return the image in its own proportions, at no more than `side` pixels a side."""
    with ExitStack() as held:
        image = _decode(picture, side, held)
        image.thumbnail((side, side))
    return image


def upright_rgb(picture: Picture, at_least: int) -> Image.Image:
    """Return the whole image. A large JPEG is reduced, to `at_least` pixels a side or more."""
    with ExitStack() as held:
        return _decode(picture, at_least, held)


def longer_side(picture: Picture) -> int | None:
    """Read it from the header. It is None for a broken file, which is named when it is decoded."""
    if isinstance(picture, Image.Image | np.ndarray):
        return max(picture.size if isinstance(picture, Image.Image) else picture.shape)
    with suppress(Exception), _open(picture) as file:
        return max(read_header(file, at_least=1).size)
    return None


class _PixelBudget:
    """Makes threads wait while others hold MAX_PIXELS, so that more threads take no more memory."""

    def __init__(self) -> None:
        self._held = 0
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._held + pixels <= MAX_PIXELS)
            self._held += pixels
        try:
            yield
        finally:
            with self._changed:
                self._held -= pixels
                self._changed.notify_all()


_BUDGET = _PixelBudget()


def _open(picture: Path | bytes) -> IO[bytes]:
    return picture.open("rb") if isinstance(picture, Path) else io.BytesIO(picture)


def _decode(picture: Picture, at_least: int, held: ExitStack) -> Image.Image:
    """The image counts against the pixel budget until `held` closes."""
    if isinstance(picture, np.ndarray):
        return _to_rgb(Image.fromarray(to_eight_bits(picture)))
    name = picture if isinstance(picture, Path) else getattr(picture, "filename", "") or "An item"
    limit = MAX_PIXELS
    try:
        if isinstance(picture, Image.Image):
            held.enter_context(_BUDGET.reserve(min(picture.width * picture.height, MAX_PIXELS)))
            image, orientation = loaded(picture)
            image = image.copy()  # The caller's own image must not be resized in place.
        else:
            with _open(picture) as file:
                header = read_header(file, at_least)
                pixels = math.prod(header.size)
                if pixels > (limit := int(MAX_PIXELS / max(1, header.memory_factor))):
                    raise Image.DecompressionBombError
                held.enter_context(_BUDGET.reserve(int(pixels * header.memory_factor)))
                image, orientation = header.decode()
                del header  # It holds the image, which each step below replaces with a copy.
        image = _to_rgb(image)
        return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image
    except Image.DecompressionBombError as error:
        raise MetaDeltaError(f"{name} has over {limit:,} pixels. Scale it down.") from error
    except UnidentifiedImageError as error:
        raise MetaDeltaError(f"{name} cannot be read as an image: unknown format.") from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # On a damaged file, each decoder raises its own kinds.
        reason = getattr(error, "strerror", None) or error
        raise MetaDeltaError(f"{name} cannot be read as an image: {reason}.") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_eight_bits(np.asarray(image)))
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    flat = Image.new("RGB", image.size)
    _lay_on("white", image, flat)
    darkest = np.min(flat.getextrema())
    if darkest >= _PALE:
        _lay_on("black", image, flat)
        if not flat.getbbox():  # Nothing is drawn, so it matches the blank of a dark drawing.
            _lay_on("white", image, flat)
    return flat


def _lay_on(colour: str, image: Image.Image, out: Image.Image) -> None:
    """Work a strip at a time, since compositing makes three copies."""
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height))).convert("RGBA")
        out.paste(Image.alpha_composite(Image.new("RGBA", strip.size, colour), strip), (0, top))
