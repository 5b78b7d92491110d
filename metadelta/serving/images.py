"""The images that the server takes in, and those that it shows."""

import io
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import Image

from ..classifier.examples import keys_of
from ..data.io.images import Picture, read_image, read_thumbnail
from ..errors import MetaDeltaError

# Pillow reads many more, and hands some to other programs, such as PostScript to Ghostscript.
UPLOAD_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "GIF", "BMP", "JPEG2000", "PPM")

_THUMBNAIL_SIDE = 640
_SIGNATURE_BYTES = 16


def read_upload(file: IO[bytes]) -> bytes:
    """Return the file's content, if it starts as one of UPLOAD_FORMATS does."""
    Image.init()
    signature = file.read(_SIGNATURE_BYTES)
    checks = (Image.OPEN[name][1] for name in UPLOAD_FORMATS if name in Image.OPEN)
    if not any(check and check(signature) for check in checks):
        raise MetaDeltaError(
            f"This is not an image of a known format. Send one of {', '.join(UPLOAD_FORMATS)}."
        )
    return signature + file.read()


def thumbnail(picture: Picture) -> bytes:
    """Return a new JPEG, so that no file's own bytes or metadata leave the server."""
    image = Image.fromarray(np.asarray(read_thumbnail(picture, _THUMBNAIL_SIDE)))
    image.save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()


def holds_image(file: Path, key: str, side: int) -> bool:
    """Whether the file still has the pixels from which `key` was made."""
    try:
        return file.is_file() and keys_of(torch.from_numpy(read_image(file, side))[None]) == [key]
    except (MetaDeltaError, OSError):
        return False
