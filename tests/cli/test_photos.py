"""The commands for one's own images. Most run in this process, to spare torch's start-up."""

import csv
import shutil
from pathlib import Path

import pytest
from helpers import SAMPLE, metadelta
from typer.testing import CliRunner

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.classifier.model import Model
from metadelta.cli.app import app
from metadelta.data.datasets import read_dataset

DIGITS = read_dataset(SAMPLE / "DIGITS")
LABELS = ["007", "=<b>Größe", "NA"]


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def copy(folder, digit, rows):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for row in rows:
        shutil.copy(DIGITS.files[DIGITS.rows_by_class[digit][row]], Path(folder, f"{row}.png"))


def table(path="out.csv"):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, tiny_config_file):
    monkeypatch.chdir(tmp_path)
    for number, (digit, label) in enumerate(zip([0, 2, 3], LABELS, strict=True)):
        copy(f"train/{label}", digit, range(8))
        copy(f"new/{number}/deep", digit, range(8, 12))
    return command("fit", "train", "--out", "model", "--config", tiny_config_file)


def test_fit_reports_each_class_and_never_overwrites_unasked(photos):
    assert all(label in photos for label in LABELS) and "Leave-one-out" in photos
    with pytest.raises(MetaDeltaError, match="model exists"):
        command("fit", "train", "--out", "model")


def test_a_broken_image_is_marked_and_the_rest_goes_on():
    Path("new/0/broken.JPG").write_text("no image")
    outcome = metadelta("predict", "model", "new", "--out", "out.csv", check=False)
    header, broken, *rows = table()
    assert outcome.returncode == 1 and "broken.JPG cannot be read" in outcome.stderr
    assert header == ["file", "label", "confidence"]
    assert broken == ["new/0/broken.JPG", "(unreadable)", ""]
    assert [row[1] for row in rows] == ["007"] * 4 + ["'=<b>Größe"] * 4 + ["NA"] * 4


def test_an_interrupted_prediction_carries_on(monkeypatch):
    for number in range(12):
        copy(f"many/{number}", number % 6, range(12))
    command("predict", "model", "many", "--out", "whole.csv")
    answer, seen = Model.answer, []

    def interrupted_once(self, pixels):
        seen.append(len(pixels))
        if len(seen) == 2:
            raise KeyboardInterrupt
        return answer(self, pixels)

    monkeypatch.setattr(Model, "answer", interrupted_once)
    command("predict", "model", "many", "--out", "out.csv")
    assert not Path("out.csv").exists()
    (partial,) = Path().glob(".out.csv*")
    partial.write_bytes(partial.read_bytes()[:-4])  # As a power cut would leave it.
    command("predict", "model", "many", "--out", "out.csv")
    assert seen == [64, 64, 64, 144 - 63 - 64]
    assert [row[:2] for row in table()] == [row[:2] for row in table("whole.csv")]


@pytest.mark.parametrize("flags", [[], ["--link"]])
def test_sorting_keeps_every_image_once_and_the_originals(flags):
    shutil.copy(SAMPLE / "POLYGONS/images/00000.jpg", "new/stranger.jpg")
    originals = {file: file.read_bytes() for file in Path("new").rglob("*.*")}
    flags = [*flags, "--unknown", "--sort-into", "new/sorted", "--overwrite", "--review-below", 0]
    for _ in range(2):
        command("predict", "model", "new", "--out", "out.csv", "--gallery", "g.html", *flags)
    placed = list(Path("new/sorted").glob("*/*"))
    assert sorted(file.read_bytes() for file in placed) == sorted(originals.values())
    assert {file.parent.name for file in placed} == {"007", "=_b_Größe", "NA", "_review"}
    assert Path("new/sorted/_review/stranger.jpg").is_symlink() == ("--link" in flags)
    assert all(file.read_bytes() == content for file, content in originals.items())
    page = Path("g.html").read_text(encoding="utf-8")
    assert page.count("<img") == 13 * 5 and "=&lt;b&gt;Größe" in page and "=<b>" not in page


def test_add_learns_only_the_corrected_rows_of_a_spreadsheet():
    copy("new/other", 5, range(2))
    command("predict", "model", "new", "--out", "results/out.csv")
    with pytest.raises(MetaDeltaError, match="No row"):
        FewShotClassifier.load("model").add("results/out.csv")
    rows = table("results/out.csv")
    rows[-1][1] = rows[-2][1] = "nine"
    rows[5][2] = ""
    lines = [f"{file};{label};{confidence.replace('.', ',')}" for file, label, confidence in rows]
    Path("results/out.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert "Added 3 images" in command("add", "model", "results/out.csv")
    classes = FewShotClassifier.load("model").review().classes
    assert [(c.label, c.images) for c in classes] == [
        ("007", 8),
        ("=<b>Größe", 9),
        ("NA", 8),
        ("nine", 2),
    ]


def test_a_label_that_a_spreadsheet_has_bent_makes_no_new_class():
    Path("more.csv").write_text("file,label\nnew/0/deep/8.png,7\n")
    with pytest.raises(MetaDeltaError, match="'7' is almost the model's '007'"):
        command("add", "model", "more.csv")


def test_evaluate_counts_a_class_that_the_model_lacks_as_errors():
    copy("train/nine", 5, range(8))
    printed = command("evaluate", "model", "train")
    assert "Accuracy: 75.0% of 32 images" in printed
    assert "Taken for" in printed and "errors:\n  nine" in printed
