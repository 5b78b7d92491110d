import io
import json
import re
import shutil
import struct
import zlib

import numpy as np
import pytest
import tifffile
import torch
from helpers import SAMPLE
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from metadelta.data.batches import draw_batches
from metadelta.data.datasets import Dataset, group_rows, read_split, require_files
from metadelta.data.io import images
from metadelta.data.io.images import read_image
from metadelta.data.io.tables import from_spreadsheet, read_columns, spreadsheet_text
from metadelta.data.pixels import fingerprints, to_uint8
from metadelta.data.pool import LabelledImages, Pool, draw_validation
from metadelta.data.protocols import PROTOCOLS
from metadelta.data.tasks import Span, TaskShape, draw_task, draw_test_tasks
from metadelta.errors import MetaDeltaError

GREY = np.add.outer(np.arange(24) * 4, np.arange(32) * 5).astype(np.uint8)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def deep_tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, np.dstack([values] * 3), photometric="rgb", **options)
    return file.getvalue()


def deep_png(values):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[::-1], 16, 2, 0, 0, 0)
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*parts) for parts in chunks)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(Image.fromarray(np.rot90(GREY)), exif=exif)


FORMS = {
    "grey": saved(Image.fromarray(GREY)),
    "palette": saved(Image.fromarray(GREY).convert("P")),
    "rgba": saved(Image.fromarray(GREY).convert("RGBA")),
    "cmyk": saved(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
    "16-bit": saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
    "12-bit": saved(Image.fromarray(GREY.astype(np.uint16) * 16), "TIFF"),
    "16-bit colour png": deep_png(GREY.astype(np.uint16) * 257),
    "12-bit colour png": deep_png(GREY.astype(np.uint16) * 16),
    "12-bit colour tiff": deep_tiff(GREY.astype(np.uint16) * 16),
    "12-bit colour tiff, packed": deep_tiff(GREY.astype(np.uint16) * 16, compression="zlib"),
    "12-bit colour tiff, big-endian": deep_tiff(GREY.astype(np.uint16) * 16, byteorder=">"),
    "float": saved(Image.fromarray(GREY / np.float32(255)), "TIFF"),
    "ink on a clear ground": saved(Image.fromarray(np.dstack([GREY * 0, 255 - GREY]))),
    "webp": saved(Image.fromarray(GREY), "WEBP", lossless=True),
    "bmp": saved(Image.fromarray(GREY), "BMP"),
    "heic": saved(Image.fromarray(GREY).convert("RGB"), "HEIF", quality=-1),
    "exif": turned(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_image_reads_like_the_clean_one(tmp_path, form):
    (tmp_path / "PHOTO.JPG").write_bytes(FORMS[form])
    clean = np.asarray(Image.fromarray(GREY).resize((16, 16), Image.Resampling.BILINEAR))
    assert np.abs(read_image(tmp_path / "PHOTO.JPG", 16) - clean.astype(int)).max() <= 1


def test_one_bit_images_are_resized_in_grey():
    bits = Image.fromarray(GREY > 100)
    assert (read_image(saved(bits), 16) == read_image(bits.convert("RGB"), 16)).all()


@given(st.text("'=+-@1.a", max_size=5))
def test_text_for_a_spreadsheet_is_no_formula_and_comes_back_whole(text):
    cell = spreadsheet_text(text)
    assert from_spreadsheet(cell) == text
    assert not re.match(r"[=+@]|-.*[^\d.]", cell)


def test_broken_and_huge_images_are_named(tmp_path, monkeypatch):
    whole = saved(Image.fromarray(GREY))
    (tmp_path / "cut.png").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "huge.png").write_bytes(whole)
    with pytest.raises(MetaDeltaError, match=r"cut\.png cannot be read"):
        read_image(tmp_path / "cut.png", 16)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(MetaDeltaError, match=r"huge\.png has over 100 pixels"):
        read_image(tmp_path / "huge.png", 16)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,007\nb.png,NA\nc.png,Größe\n",
        "\ufefffile;label\r\na.png;007\0\r\nb.png;NA\r\nc.png;Größe",
        "My photos\n\nLabel\tnote\tFILE\n007\tx,y\ta.png\n\t\t\nNA\t\tb.png\nGröße\t\tc.png\n",
        'sep=,\n file , label \n"a.png", "007"\n\n b.png , NA \nc.png,Größe,\n',
    ],
)
def test_every_form_of_a_csv_reads_like_the_clean_one(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    rows = read_columns(tmp_path / "t.csv", ["file", "label"])
    assert rows == [("a.png", "007"), ("b.png", "NA"), ("c.png", "Größe")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,kind\na.png,x", "no header with the columns 'file' and 'label'"),
        (b"file,label\na.png,\n", "line 2: label is empty"),
        (b"file,label\na.png,cat, big\n", "line 2: more cells"),
        ("file,label\na.png,Größe".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_unclear_csvs_are_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(MetaDeltaError, match=message):
        read_columns(tmp_path / "t.csv", ["file", "label"])


def test_missing_images_and_overlapping_splits_are_named(tmp_path):
    root = shutil.copytree(SAMPLE, tmp_path / "data")
    (root / "GREEK/images/00003.jpg").unlink()
    with pytest.raises(MetaDeltaError, match=r"00003\.jpg"):
        require_files(read_split(root, "meta-test"))
    splits = {"meta-train": ["GREEK"], "meta-test": ["GREEK"]}
    (root / "info/meta_splits.txt").write_text(json.dumps(splits))
    with pytest.raises(MetaDeltaError, match="GREEK for training and for testing"):
        read_split(root, "meta-test")
    (root / "info/meta_splits.txt").unlink()
    with pytest.raises(MetaDeltaError, match=r"meta_splits\.txt is missing"):
        read_split(root, "meta-test")


def test_class_folders_are_split_by_class(tmp_path):
    for name in [
        *(f"c{n}/a.PNG" for n in range(12)),
        "c0/deep/b",
        "c0/Thumbs.db",
        "c0/._a.png",
        "c0/notes.txt",
        "__MACOSX/a.png",
        ".git/a.png",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (train,), (test,) = read_split(tmp_path, "meta-train"), read_split(tmp_path, "meta-test")
    assert (len(train.class_names), len(test.class_names)) == (7, 5)
    assert sorted([*train.class_names, *test.class_names]) == sorted(f"c{n}" for n in range(12))
    assert len(train.files) + len(test.files) == 13


@given(st.lists(st.integers(6, 12), min_size=2, max_size=9), st.integers(0, 99))
def test_tasks_are_balanced_and_never_test_on_what_they_show(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    shape = TaskShape(Span(2, 20), Span(1, 20), 5)
    task = draw_task(np.random.RandomState(seed), group_rows(labels), shape, 0)
    assert len(set(task.rows)) == task.ways * (task.shots + 5)
    assert (labels[task.support] == task.classes[task.support_labels]).all()
    assert (labels[task.query] == task.classes[task.query_labels]).all()
    assert np.bincount(task.query_labels).tolist() == [5] * task.ways


def test_too_small_a_class_is_named():
    dataset = Dataset.of("PETS", [(None, "cat")] * 30 + [(None, "dog")] * 20)
    with pytest.raises(MetaDeltaError, match=r"need 21 images a class.*'dog' in PETS has 20"):
        draw_test_tasks([dataset], PROTOCOLS["cross-domain"].shape, 1, 0)
    with pytest.raises(MetaDeltaError, match="need 5 classes, but PETS has 2"):
        draw_test_tasks([dataset], PROTOCOLS["aaai2021"].shape, 1, 0)


def test_every_pixel_survives_floats_and_counts_in_the_fingerprint():
    pixels = torch.arange(256, dtype=torch.uint8).repeat(2, 3, 1, 1)
    assert to_uint8(pixels / 255).equal(pixels)
    assert len(set(fingerprints(pixels))) == 1
    pixels[1, 2, 0, 77] += 1
    assert len(set(fingerprints(pixels))) == 2


@pytest.mark.parametrize("datasets", [1, 4])
def test_validation_classes_are_never_trained_on(datasets):
    pool = Pool()
    for dataset in range(datasets):
        # An image's three values are its set, class and number. Class ids restart in each set.
        pixels = torch.cartesian_prod(torch.tensor([dataset]), torch.arange(12), torch.arange(9))
        lot = LabelledImages(str(dataset), pixels.byte().view(-1, 3, 1, 1), pixels[:, 1])
        assert (pool.add(lot), pool.add(lot)) == (108, 0)
    split = pool.split(seed=0)
    batch = next(draw_batches(split.training, ways=99, each=2, seed=[0]))
    validation = draw_validation(split, TaskShape(3, 1, 19), 1000, 4, seed=0)

    def kinds(images, depth):
        return {tuple(image[:depth]) for image in images.flatten(1).tolist()}

    assert len(kinds(batch.images, 2)) == len(batch.labels.unique())
    assert len(kinds(batch.images, 2) | kinds(validation.images, 2)) == 12 * datasets
    depth = 2 if datasets == 1 else 1
    assert not kinds(batch.images, depth) & kinds(validation.images, depth)
