import io
import struct
import threading
import time
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from metadelta.data.io import array_chunks, chunks, images, parallel
from metadelta.data.io.images import read_image, read_thumbnail, upright_rgb
from metadelta.errors import MetaDeltaError

GREY = np.rint(np.add.outer(np.linspace(0, 100, 24), np.linspace(0, 155, 32))).astype(np.uint8)
GREY[0, :2] = 0  # Gaps and dead pixels are put here, since they become black.
DEEP = GREY.astype(np.uint16)
LONG_TEXT = b"note\0\0" + zlib.compress(b"x" * 2**21)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def deep_tiff(values, **options):
    return tiff(np.dstack([values] * 3), photometric="rgb", **options)


def deep_png(values):
    return imagecodecs.png_encode(np.dstack([values] * 3))


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def with_chunk(kind, body, at):
    """A PNG of GREY with one more chunk, after the header (33) or after the pixels (-12)."""
    png, checksum = saved(Image.fromarray(GREY)), struct.pack(">I", zlib.crc32(kind + body))
    return png[:at] + struct.pack(">I", len(body)) + kind + body + checksum + png[at:]


def with_values(values, at, value):
    values[at] = value
    return values


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(Image.fromarray(np.rot90(GREY)), exif=exif)


FORMS = {
    "grey": saved(Image.fromarray(GREY)),
    "palette": saved(Image.fromarray(GREY).convert("P")),
    "rgba": saved(Image.fromarray(GREY).convert("RGBA")),
    "cmyk": saved(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
    "16-bit": saved(Image.fromarray(DEEP * 257)),
    "12-bit": saved(Image.fromarray(DEEP * 16), "TIFF"),
    "16-bit colour png": deep_png(DEEP * 257),
    "12-bit colour png": deep_png(DEEP * 16),
    "12-bit colour tiff": deep_tiff(DEEP * 16),
    "12-bit colour tiff, packed": deep_tiff(DEEP * 16, compression="zlib"),
    "12-bit colour tiff, big-endian": deep_tiff(DEEP * 16, byteorder=">"),
    "float": saved(Image.fromarray(GREY / np.float32(255)), "TIFF"),
    "ink on a clear ground": saved(Image.fromarray(np.dstack([GREY * 0, 255 - GREY]))),
    "webp": saved(Image.fromarray(GREY), "WEBP", lossless=True),
    "bmp": saved(Image.fromarray(GREY), "BMP"),
    "heic": saved(Image.fromarray(GREY).convert("RGB"), "HEIF", quality=-1),
    "exif": turned(),
    "corrupt exif png": with_chunk(b"eXIf", b"nonsense here", 33),
    "corrupt exif webp": saved(Image.fromarray(GREY), "WEBP", lossless=True, exif=b"nonsense here"),
    "long text": with_chunk(b"zTXt", LONG_TEXT, 33),
    "long text at the end": with_chunk(b"zTXt", LONG_TEXT, -12),
    "long profile": with_chunk(b"iCCP", LONG_TEXT, 33),
    "12-bit grey and alpha": imagecodecs.png_encode(np.dstack([DEEP * 16, DEEP * 0 + 65535])),
    "float colour": deep_tiff(GREY / np.float32(255), compression="lzw"),
    "half floats": tiff((GREY / 255).astype(np.float16)),
    "doubles": deep_tiff(GREY / 255),
    "planes": tiff(np.stack([DEEP * 16] * 3), photometric="rgb", planarconfig="separate"),
    "white is zero": tiff(65535 - DEEP * 257, photometric="miniswhite"),
    "white is zero, 12-bit": tiff(4095 - DEEP * 16, photometric="miniswhite"),
    "turned deep tiff": tiff(np.rot90(DEEP * 257), extratags=[(274, "H", 1, 6)]),
    "turned tiff": tiff(np.rot90(GREY), extratags=[(274, "H", 1, 6)]),
    "nan": tiff(with_values(GREY / np.float32(255), (0, 0), np.nan)),
    "infinities": tiff(with_values(GREY / 255, ([0, -1], [0, -1]), [-np.inf, np.inf])),
    "no data": tiff(
        with_values(GREY / 10 - 30, (0, 1), -9999), extratags=[(42113, "s", 0, "-9999")]
    ),
    "decibels": tiff(GREY / np.float32(10) - 30),
    "signed": tiff(GREY.astype(np.int16) * 8 - 1000),
    "thermal": tiff(DEEP + 8000),
    "thermal with a dead pixel": tiff(with_values(DEEP + 8000, (0, 1), 0)),
    "kelvin": tiff(GREY / np.float32(10) + 280),
    "radiance": tiff(GREY * np.float32(1e-9)),
    "overshoot": with_values(GREY / 255, (-1, -1), 1.02),
    "white on a clear ground": saved(Image.fromarray(np.dstack([GREY * 0 + 255, GREY]))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_image_reads_like_the_clean_one(tmp_path, form):
    if isinstance(picture := FORMS[form], bytes):
        (picture := tmp_path / "PHOTO.JPG").write_bytes(FORMS[form])
    clean = np.asarray(Image.fromarray(GREY).resize((16, 16), Image.Resampling.BILINEAR))
    assert np.abs(read_image(picture, 16) - clean.astype(int)).max() <= 1


def test_one_bit_images_are_resized_in_grey():
    bits = Image.fromarray(GREY > 100)
    assert (read_image(saved(bits), 16) == read_image(bits.convert("RGB"), 16)).all()


def test_broken_and_huge_images_are_named(tmp_path, monkeypatch):
    whole = saved(Image.fromarray(GREY))
    (tmp_path / "cut.png").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "huge.png").write_bytes(whole)
    with pytest.raises(MetaDeltaError, match=r"cut\.png cannot be read"):
        read_image(tmp_path / "cut.png", 16)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(MetaDeltaError, match=r"huge\.png has over 100 pixels"):
        read_image(tmp_path / "huge.png", 16)


NOISE = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_despite_a_mistyped_tag(orientation):
    def jpeg(*entries):
        tags = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + tags + bytes(4)
        return saved(Image.fromarray(NOISE), "JPEG", exif=exif)

    turn, text_resolution = (274, 3, 1, bytes([orientation])), (282, 2, 3, b"72")
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg(turn))))
    np.testing.assert_array_equal(upright_rgb(jpeg(turn, text_resolution), 99), expected)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_pixels(progressive):
    whole = saved(Image.fromarray(NOISE), "JPEG", progressive=progressive)
    for missing in (1, 2):
        np.testing.assert_array_equal(read_image(whole[:-missing], 32), read_image(whole, 32))
    for missing in (30, 200, 700):
        with pytest.raises(MetaDeltaError, match="cannot be read"):
            read_image(whole[:-missing], 32)


def test_ordinary_deep_images_keep_the_pixels_that_saved_models_saw():
    colour = np.random.default_rng(0).integers(0, 65536, (8, 8, 3), np.uint16)
    for file in (tiff(colour), imagecodecs.png_encode(colour)):
        np.testing.assert_array_equal(upright_rgb(file, 8), colour >> 8)
    for values, white in [(colour[..., 0], 65535), (colour >> 4, 4095), (colour // 150, 4095)]:
        pixels = np.asarray(upright_rgb(tiff(values), 8))
        expected = np.rint(np.atleast_3d(values) * (255 / white))
        np.testing.assert_array_equal(pixels, np.broadcast_to(expected, pixels.shape))


def test_a_flat_eight_bit_image_is_not_stretched_in_any_number_type():
    flat = NOISE // 64 + 100
    for values in (flat.astype(np.uint16) * 257, flat.astype(int), flat / 255, flat / 1):
        np.testing.assert_array_equal(upright_rgb(values, 8), flat)


def test_a_tiff_of_many_bands_is_refused():
    bands = tiff(np.dstack([DEEP] * 7), photometric="minisblack", planarconfig="contig")
    with pytest.raises(MetaDeltaError, match="7 bands"):
        read_image(bands, 16)


def test_every_form_of_an_image_has_its_size_read():
    assert {chunks.typical_side([picture, b"broken"]) for picture in FORMS.values()} == {32}


def test_the_callers_image_is_left_alone():
    image = Image.fromarray(NOISE)
    assert read_thumbnail(image, 14).size == (14, 10)
    assert image.size == (56, 40)


def test_threads_hold_no_more_pixels_than_the_limit(monkeypatch):
    inside, most, to_rgb = set(), [], images._to_rgb

    def watched(image):
        inside.add(threading.get_ident())
        time.sleep(0.01)
        most.append(len(inside))
        inside.remove(threading.get_ident())
        return to_rgb(image)

    monkeypatch.setattr(images, "_to_rgb", watched)
    monkeypatch.setattr(images, "MAX_PIXELS", 2 * GREY.size)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 8)
    assert len(next(chunks.read_all([FORMS["grey"]] * 16, (3, 8, 8)))) == 16
    assert max(most) <= 2


def test_the_next_chunk_is_decoded_while_the_caller_works(monkeypatch):
    decoded = threading.Semaphore(0)

    def counted(picture, size):
        decoded.release()
        return read_image(picture, size)

    monkeypatch.setattr(array_chunks, "read_image", counted)
    reading = chunks.read_chunks([FORMS["grey"], b"broken"] * 2 * chunks.CHUNK, (3, 8, 8))
    assert list(next(reading).problems) == list(range(1, chunks.CHUNK, 2))
    assert all(decoded.acquire(timeout=30) for _ in range(2 * chunks.CHUNK))
    assert not decoded.acquire(timeout=0.05)
