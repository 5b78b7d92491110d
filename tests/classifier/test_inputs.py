import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from metadelta.classifier.inputs import as_pictures, labelled, like_classes
from metadelta.data.io.images import read_image
from metadelta.errors import MetaDeltaError

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 10, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)


def just_written(path):
    (buffer := io.BytesIO()).write(path.read_bytes())
    return buffer


FORMS = {
    "channels first": lambda _: PLANES,
    "channels first with alpha": lambda _: np.concatenate([PLANES, PLANES[:1] * 0 + 255]),
    "tensor": lambda _: (torch.tensor(PLANES) / 255).requires_grad_(),
    "overshoot": lambda _: [np.select([PIXELS == 255, PIXELS == 0], [1.02, -0.02], PIXELS / 255)],
    "bytes": lambda path: path.read_bytes(),
    "bytearrays": lambda path: [bytearray(path.read_bytes())],
    "buffer": just_written,
    "buffers": lambda path: [just_written(path)],
    "series": lambda path: pd.Series([str(path)], index=[7]),
    "frame": lambda path: pd.DataFrame({"photo": [str(path)]}),
    "frame with labels": lambda path: pd.DataFrame({"id": [1], "File": [path], "label": ["x"]}),
    "column": lambda path: np.array([[str(path)]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_files_pixels(tmp_path, form):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    (picture,) = as_pictures(FORMS[form](path))
    np.testing.assert_array_equal(read_image(picture, 8), read_image(path, 8))


def test_three_labels_make_three_grey_images():
    pictures, _ = labelled(PLANES, pd.DataFrame({"label": ["a", "b", "a"]}), 2)
    np.testing.assert_array_equal(pictures, PLANES)


def test_standardised_pixels_are_refused():
    with pytest.raises(MetaDeltaError, match="from 0 up"):
        as_pictures([(PIXELS - 128.0) / 64])


def test_an_archive_is_a_source(tmp_path):
    np.savez(tmp_path / "a.npz", x=[PIXELS, 255 - PIXELS], y=["day", "night"])
    pictures, labels = labelled(tmp_path / "a.npz", None, 2)
    np.testing.assert_array_equal(pictures[1], 255 - PIXELS)
    assert labels.tolist() == ["day", "night"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["cat", "Cat"], "'cat' and 'Cat'"),
        (["cat", "cat "], "'cat' and 'cat '"),
        (["caf\u00e9", "cafe\u0301"], "encoding of accents"),
        (["cat", " "], "Label 1 is empty"),
        ("ab", "2 images but 1 labels"),
    ],
)
def test_labels_that_would_make_a_class_by_mistake_are_refused(labels, message):
    with pytest.raises(MetaDeltaError, match=message):
        labelled([PIXELS] * 2, labels, 1)


def test_added_labels_are_the_models_own_or_clearly_new():
    classes = np.array(["big cat", "dog"])
    assert like_classes(np.array(["dog", "fox"]), classes).tolist() == ["dog", "fox"]
    for label in ("Dog", " dog", "big\u00a0cat", "bigcat"):
        with pytest.raises(MetaDeltaError, match="is almost the model's"):
            like_classes(np.array([label]), classes)
    assert like_classes(np.array(["2.0"]), np.array([1, 2])).tolist() == [2]
    assert like_classes(np.array([True]), np.array([False, True])).tolist() == [True]
