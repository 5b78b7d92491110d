import json
import unicodedata

import pytest

from metadelta.data.io.folders import PassedOverWarning, find_images
from metadelta.data.sources import read_source
from metadelta.errors import MetaDeltaError


def write(root, files):
    """A name alone makes an empty file, which serves because no image is decoded."""
    for file in files:
        name, text = (file, "") if isinstance(file, str) else file
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def read(root, given="", **options):
    examples = read_source(root / given, **options).examples
    return [(file.relative_to(root).as_posix(), label) for file, label in examples]


def task(image, choice):
    result = [{"value": {"choices": [choice]}}]
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": result}]}


NFD = unicodedata.normalize("NFD", "été/é.png")
UPLOADS = "/data/upload/3/0a1b2c3d-a_1.png", "/data/local-files/?d=pets/b%202.png"
INFO = json.dumps({"image_column_name": "F", "category_column_name": "C"})
JSON_LINES = '{"file_name": "x/a.png", "label": "cat"}\n\n{"file_name": "y/b.png", "label": "dog"}'
# What the user gives, the cat and the dog, and the other files.
LAYOUTS = {
    "ids": ("train.csv", "train/1.jpg", "train/2.PNG",
            ("train.csv", "id,breed\n1,cat\n2,dog"), "test/1.jpg", "test/2.jpg"),
    "ids, by the folder": ("", "train/train/1.jpg", "train/train/2.jpg",
                           ("train.csv", "Image ID,Class\n1,cat\n2,dog")),
    "beside images": ("t.csv", "images/a.png", "images/b.png",
                      ("t.csv", "id,filename,label\n1,a.png,cat\n2,b.png,dog")),
    "meta-album": ("", "images/a.png", "images/b.png",
                   ("info.json", INFO), ("labels.csv", "F,C\na.png,cat\nb.png,dog")),
    "hugging face": ("", "x/a.png", "y/b.png", ("metadata.jsonl", JSON_LINES)),
    "hugging face split": ("", "train/a.png", "train/b.png",
                           ("train/metadata.csv", "file_name,label\na.png,cat\nb.png,dog")),
    "label studio": ("t.csv", "a 1.png", "b 2.png",
                     ("t.csv", "id,image,choice\n1,{},cat\n2,{},dog".format(*UPLOADS))),
    "label studio json": ("t.json", "a 1.png", "pets/b 2.png",
                          ("t.json", json.dumps(list(map(task, UPLOADS, ["cat", "dog"]))))),
    "decomposed": ("t.csv", NFD, "b.png", ("t.csv", "file,label\nété/é.png,cat\nb.png,dog")),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_its_images_and_labels(tmp_path, layout):
    given, cat, dog, *others = LAYOUTS[layout]
    write(tmp_path, [cat, dog, *others])
    assert read(tmp_path, given) == [(cat, "cat"), (dog, "dog")]


def test_splits_are_not_classes(tmp_path):
    write(tmp_path, [f"{s}/{c}/a.png" for s in ("Training", "valid", "test") for c in "xy"])
    with pytest.warns(PassedOverWarning, match="2 folders:\n.*test is not used.*\n.*valid is"):
        assert read(tmp_path) == [("Training/x/a.png", "x"), ("Training/y/a.png", "y")]
    with pytest.warns(PassedOverWarning, match="Training is not used"):
        assert read(tmp_path, split="test") == [("test/x/a.png", "x"), ("test/y/a.png", "y")]


def test_a_class_may_be_named_train(tmp_path):
    write(tmp_path, ["bus/a.png", "train/steam/a.png"])
    assert [label for _, label in read(tmp_path)] == ["bus", "train"]


def test_what_is_passed_over_is_counted_and_named(tmp_path):
    unused = [".22 calibre/a.png", "raw/a.CR2", "empty/.gitkeep", "dog/dog.v1", "loose.png"]
    sidecars = [f"cat/{n}.txt" for n in range(20)]
    write(tmp_path, ["cat/a.png", "dog/a.png", "cat/.DS_Store", ".git/a.png", *unused, *sidecars])
    with pytest.warns(PassedOverWarning) as caught:
        assert read(tmp_path) == [("cat/a.png", "cat"), ("dog/a.png", "dog")]
    message = str(caught[0].message)
    for part in ("3 folders", ".22 calibre", "raw is", "empty is", "23 files", "dog.v1", "loose"):
        assert part in message
    with pytest.warns(PassedOverWarning, match=r"a\.CR2"):
        assert not list(find_images([tmp_path / "raw"]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.png,cat\n./a.png,dog", "more than once"),
        ("a.png,cat\nx/../a.png,dog", "more than once"),
        ("a.png,cat\na,dog", "more than once"),
        ("a.png,big cat\nb.png,Big  cat", "'big cat' and 'Big  cat'"),
        ("b,cat", r"may be .*b\.jpg or .*b\.png"),
        ("c.png,cat", "may mean the images in"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, rows, message):
    write(tmp_path, ["a.png", "b.png", "b.jpg", "x/c.png", "y/c.png"])
    write(tmp_path, [("all.csv", f"file,label\n{rows}")])
    with pytest.raises(MetaDeltaError, match=message):
        read(tmp_path, "all.csv")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["big cat/a.png", "big  cat/a.png"], "differ only in case, spacing"),
        (["val/x/a.png", "test/x/a.png"], "has no train split"),
        (["info/meta_splits.txt", "A/images/a.png", "B/images/a.png"], "several data sets"),
        ([("labels.csv", "file,class,category\na.png,x,y")], "Rename the one to learn"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, files, message):
    write(tmp_path, files)
    with pytest.raises(MetaDeltaError, match=message):
        read(tmp_path)
