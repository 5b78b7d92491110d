"""Opening image files: with Pillow, or where it would lose depth, with tifffile or imagecodecs."""

import io
import math
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from .arrays import to_eight_bits

# The decoders of these formats need this many times the memory of the others.
_MEMORY_FACTORS = {"AVIF": 1.5, "HEIF": 1.5, "JPEG2000": 3, "WEBP": 2}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_IMAGE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # TIFF's photometric interpretations.
_UNSPECIFIED, _PREMULTIPLIED_ALPHA = 0, 1  # The meanings of a TIFF's extra samples.

register_heif_opener()

Decoded = tuple[Image.Image, object]  # An image and its EXIF orientation.


@dataclass(frozen=True)
class Header:
    """What is known of a file before its pixels are decoded."""

    size: tuple[int, int]
    memory_factor: float  # The memory to decode a pixel, relative to an 8-bit PNG's.
    decode: Callable[[], Decoded]


def read_header(file: IO[bytes], at_least: int) -> Header:
    """A large JPEG will be decoded at a reduced size, of `at_least` pixels a side."""
    signature = file.read(len(_PNG_SIGNATURE))
    if signature == _PNG_SIGNATURE:
        return _png(file)
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        if signature.startswith(_TIFF_SIGNATURES):
            return _tiff(file)
        raise
    size = image.size
    if image.format == "TIFF" and _is_deep_tiff(image):
        return _tiff(file)
    if image.format in ("JPEG", "MPO"):
        image.draft(None, (at_least, at_least))
        is_progressive = image.info.get("progressive")  # Its coefficients are held at full size.
        factor = 1 if is_progressive else image.width * image.height / math.prod(size)
        return Header(size, factor, lambda: _decode_jpeg(image, file, at_least))
    return Header(size, _MEMORY_FACTORS.get(image.format or "", 1), lambda: loaded(image))


def loaded(image: Image.Image) -> Decoded:
    """Decode an image that Pillow has opened."""
    image.load()  # This turns a TIFF upright, and so comes before the orientation is read.
    return image, _orientation(image)


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Corrupt EXIF raises many kinds of error, and leaves the pixels good.
        return None


def _decode_jpeg(image: Image.Image, file: IO[bytes], at_least: int) -> Decoded:
    """A JPEG without its end marker is whole if bytes put in its place change no pixel."""

    def ending_with(filler: bytes) -> Image.Image:
        file.seek(0)
        ended = Image.open(io.BytesIO(file.read().removesuffix(b"\xff") + filler + b"\xff\xd9"))
        ended.draft(None, (at_least, at_least))
        return ended

    try:
        return loaded(image)
    except OSError:
        if ending_with(b"\x55\xaa" * 64).tobytes() != ending_with(b"").tobytes():
            raise
        return loaded(ending_with(b""))


def _png(file: IO[bytes]) -> Header:
    file.seek(16)
    width, height, depth, colour_type = struct.unpack(">IIBB", file.read(10))
    channels = {2: 3, 4: 2, 6: 4}.get(colour_type, 1)
    is_deep = depth == 16 and channels > 1  # Pillow would keep only the high bytes.

    def decode_with_pillow() -> Decoded:
        with suppress(UnidentifiedImageError, ValueError, SyntaxError):
            return loaded(Image.open(file))
        return loaded(Image.open(_without_metadata(file)))

    def decode_deep() -> Decoded:
        import imagecodecs

        orientation = decode_with_pillow()[1]
        file.seek(0)
        values = imagecodecs.png_decode(file.read())
        return _from_bands(values, has_alpha=values.shape[2] in (2, 4)), orientation

    if is_deep:
        return Header((width, height), channels / 2, decode_deep)
    return Header((width, height), 1, decode_with_pillow)


def _without_metadata(file: IO[bytes]) -> IO[bytes]:
    """Leave out a PNG's text and colour profile, whose length or checksum Pillow may refuse."""
    bare = io.BytesIO()
    bare.write(_PNG_SIGNATURE)
    file.seek(len(_PNG_SIGNATURE))
    while start := file.read(8):
        length = int.from_bytes(start[:4], "big") + 4  # A checksum follows the content.
        if start[4:] in _PNG_IMAGE_CHUNKS:
            bare.write(start + file.read(length))
        else:
            file.seek(length, io.SEEK_CUR)
    return bare


def _is_deep_tiff(image: Image.Image) -> bool:
    tags, names = image.getexif(), ExifTags.Base
    is_plain = tags.get(names.PhotometricInterpretation) in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
    return is_plain and bool(np.max(tags.get(names.BitsPerSample, 1)) > 8)


def _tiff(file: IO[bytes]) -> Header:
    import tifffile

    file.seek(0)
    page = tifffile.TiffFile(file).pages.first
    bands, extras = page.samplesperpixel, set(page.extrasamples)
    has_alpha = bands in (2, 4) and _UNSPECIFIED not in extras
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or (
        page.photometric != _RGB and bands - has_alpha not in (1, 3)
    ):
        raise ValueError(f"its {bands} bands are not grey or RGB. Save one or three of them")

    def decode() -> Decoded:
        # The five axes are planes, depth, height, width and interleaved samples.
        stored = page.asarray(squeeze=False, maxworkers=1, buffersize=2**24)[:, 0]
        values = stored[0] if len(stored) == 1 else stored[..., 0].transpose(1, 2, 0)
        if "GDAL_NODATA" in page.tags and values.dtype.kind in "fi":
            gaps = values == page.nodata
            values[gaps] = values.min(where=~gaps, initial=values.max())
        image = _from_bands(
            values if has_alpha else values[..., :3],
            has_alpha,
            inverted=page.photometric == _WHITE_IS_ZERO,
            premultiplied=_PREMULTIPLIED_ALPHA in extras,
        )
        return image, page.tags.valueof("Orientation")

    factor = max(1, page.imagedepth * bands * page.bitspersample / 32)
    return Header((page.imagewidth, page.imagelength), factor, decode)


def _from_bands(
    values: np.ndarray, has_alpha: bool, inverted: bool = False, premultiplied: bool = False
) -> Image.Image:
    """`values` is (height, width, bands): grey or RGB, and then alpha, which has its own scale."""
    colours, truncate = values.shape[2] - has_alpha, values.shape[2] > 1
    pixels = to_eight_bits(values[..., :colours], truncate)
    if inverted:
        np.invert(pixels, out=pixels)
    if has_alpha:
        pixels = np.dstack([pixels, to_eight_bits(values[..., -1], truncate, stretch=False)])
    if premultiplied and pixels.shape[2] == 4:
        return Image.frombytes("RGBa", pixels.shape[1::-1], pixels.tobytes()).convert("RGBA")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
