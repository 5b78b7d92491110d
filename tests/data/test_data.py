import json
import shutil

import numpy as np
import pytest
import torch
from helpers import SAMPLE
from hypothesis import given
from hypothesis import strategies as st

from metadelta.data.batches import draw_batches
from metadelta.data.datasets import Dataset, group_rows, read_split, require_files
from metadelta.data.pixels import fingerprints, to_uint8
from metadelta.data.pool import LabelledImages, Pool, draw_validation
from metadelta.data.protocols import PROTOCOLS
from metadelta.data.tasks import Span, TaskShape, draw_task, draw_test_tasks
from metadelta.errors import MetaDeltaError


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
    with pytest.warns(UserWarning, match=r"1 file \(1 \.txt\)"):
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
