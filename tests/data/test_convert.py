import io
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import SAMPLE, metadelta
from PIL import Image
from tfrecord.writer import TFRecordWriter

from metadelta.data import downloads
from metadelta.data.check import check_data
from metadelta.data.convert import split_by_class, split_by_dataset, write_layout
from metadelta.data.datasets import SPLITS, read_split
from metadelta.data.io.images import read_image
from metadelta.data.sources import Source, read_source
from metadelta.errors import MetaDeltaError

# Image n is a flat grey of 10 n, in class n // 2.
IMAGES = np.arange(20, dtype=np.uint8)[:, None, None] * np.full((8, 8), 10, np.uint8)
LABELS = [f"class {n // 2}" for n in range(20)]


def as_folders(folder):
    for n, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (folder / label).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / label / f"{n}.png")
    return folder


def as_csv(folder):
    as_folders(folder)
    lines = [f"{label}\\{n}.png;{label}" for n, label in enumerate(LABELS)]
    (folder / "all.CSV").write_text("\n".join(["File;Label", *lines]))
    return folder / "all.CSV"


def as_archive(folder):
    np.savez(folder / "all.npz", x=IMAGES, y=np.arange(20) // 2, class_names=LABELS[::2])
    return folder / "all.npz"


def as_float_archive(folder):
    np.savez(folder / "all.npz", images=IMAGES[:, None].repeat(3, 1) / 255, labels=LABELS)
    return folder / "all.npz"


def as_tfrecords(folder):
    (folder / "dataset_spec.json").write_text(
        json.dumps({"class_names": dict(enumerate(LABELS[::2]))})
    )
    for number in range(10):
        writer = TFRecordWriter(str(folder / f"{number}.tfrecords"))
        for image in IMAGES[2 * number : 2 * number + 2]:
            Image.fromarray(image).save(file := io.BytesIO(), "PNG")
            writer.write({"image": (file.getvalue(), "byte"), "label": (number, "int")})
        writer.close()
    return folder


def contents(root):
    """For each split, each image's grey and class."""
    return [
        sorted(
            (int(read_image(file, 16).mean()), dataset.class_names[label])
            for dataset in read_split(root, split)
            for file, label in zip(dataset.files, dataset.labels, strict=True)
        )
        for split in SPLITS
    ]


@pytest.mark.parametrize("write", [as_folders, as_csv, as_archive, as_float_archive, as_tfrecords])
def test_every_source_keeps_its_pixels_and_labels(tmp_path, write):
    (tmp_path / "source").mkdir()
    write_layout(tmp_path / "out", *split_by_class([read_source(write(tmp_path / "source"))]))
    train, test = contents(tmp_path / "out")
    assert sorted(train + test) == [(10 * n, label) for n, label in enumerate(LABELS)]
    assert len(test) == 10
    assert not {label for _, label in train} & {label for _, label in test}


def test_splits_by_data_set_follow_the_seed():
    sources = [Source(name, []) for name in "abcde"]
    splits = [split_by_dataset(sources, 0.4, seed) for seed in (0, 1)]
    assert [len(part) for part in splits[0]] == [3, 2]
    assert splits[0] == split_by_dataset(sources[::-1], 0.4, 0) != splits[1]


def test_a_failed_conversion_names_every_bad_image_and_leaves_nothing(tmp_path):
    (tmp_path / "source").mkdir()
    source = as_folders(tmp_path / "source")
    for name in ("class 0/0.png", "class 0/1.png"):
        (source / name).write_text("not an image")
    outcome = metadelta("data", "convert", source, "--out", tmp_path / "out", check=False)
    assert outcome.returncode == 1
    assert "0.png" in outcome.stderr and "1.png" in outcome.stderr
    assert list(tmp_path.iterdir()) == [source]
    assert (
        "not an empty folder"
        in metadelta("data", "convert", source, "--out", source, check=False).stderr
    )


def test_check_reports_every_problem_at_once(tmp_path):
    good = read_source(SAMPLE / "GREEK")
    write_layout(
        tmp_path / "d",
        [Source("a", good.examples[:9]), Source("b", good.examples[9:12])],
        [Source("c", good.examples[11:40])],
    )
    (tmp_path / "d/a/images/00002.png").unlink()
    (tmp_path / "d/b/info.json").write_text(
        '{"image_column_name": "X", "category_column_name": "Y"}'
    )
    problems = check_data(tmp_path / "d", "cross-domain").problems
    assert len(problems) == 3
    for expected in ("00002.png", "columns 'X' and 'Y'", "need 21 images"):
        assert expected in "".join(problems)
    assert "ready to run" in metadelta("data", "check", SAMPLE).stdout


def test_meta_album_is_read_from_the_openml_cache(tmp_path, monkeypatch):
    write_layout(
        tmp_path / "cache", [], [Source("X_Micro", list(zip(IMAGES, LABELS, strict=True)))]
    )
    cached = SimpleNamespace(parquet_file=str(tmp_path / "cache/dataset.pq"))
    library = SimpleNamespace(datasets=SimpleNamespace(get_dataset=lambda *_, **__: cached))
    monkeypatch.setitem(sys.modules, "openml", library)
    downloads.download("Meta-Album", tmp_path / "out", seed=0)
    assert [len(read_split(tmp_path / "out", split)) for split in SPLITS] == [20, 10]


def test_a_meta_album_set_without_images_is_named(tmp_path, monkeypatch):
    table = SimpleNamespace(parquet_file=None, data_file=str(tmp_path / "cache/dataset.arff"))
    library = SimpleNamespace(datasets=SimpleNamespace(get_dataset=lambda *_, **__: table))
    monkeypatch.setitem(sys.modules, "openml", library)
    with pytest.raises(MetaDeltaError, match=r"no images for BCT \(id 44237\)"):
        downloads.download("meta-album", tmp_path / "out", seed=0)


def test_a_failed_download_is_explained(tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise RuntimeError("no route")

    monkeypatch.setattr("torchvision.datasets.MNIST", unreachable)
    with pytest.raises(MetaDeltaError, match="Cannot download mnist: no route"):
        downloads.download("mnist", tmp_path / "out", seed=0)
