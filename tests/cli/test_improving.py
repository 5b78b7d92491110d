"""The commands that inspect and improve a model, through their real options."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import DIGITS, FIXTURES
from typer.testing import CliRunner

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.cli.app import app
from metadelta.config import preset_names
from metadelta.system.locks import locked

CLASSES = {"one": 0, "=five": 2, "<b>seven": 3}


def command(*arguments):
    outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome.stdout


def copy(folder, digit, rows):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for row in rows:
        shutil.copy(DIGITS.files[DIGITS.rows_by_class[digit][row]], f"{folder}/{digit}_{row}.png")


def table(path):
    return list(csv.reader(io.StringIO(Path(path).read_text(encoding="utf-8"))))


def counts(path="model"):
    return {c.label: c.images for c in FewShotClassifier.load(path).review().classes}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """The example one/3_20.png has the wrong label."""
    folder = tmp_path_factory.mktemp("improving")
    for label, digit in CLASSES.items():
        copy(folder / "train" / label, digit, range(6))
        copy(folder / "test" / label, digit, range(6, 12))
    copy(folder / "train/one", 3, [20])
    copy(folder / "others", 5, range(8))
    (config := folder / "c.yaml").write_text("workers: {s: {encoder: strokes}}")
    command("fit", folder / "train", "--out", folder / "model", "--config", config, "--device=cpu")
    return folder


@pytest.fixture(autouse=True)
def here(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fitted, tmp_path / "here"))


def test_info_says_what_a_model_holds():
    printed = command("info", "model")
    for fact in ("<b>seven", "strokes", "19 labelled", "of 19 held-out", "format version 2"):
        assert fact in printed
    old = command("info", FIXTURES / "classifier_v1_adapted.model")
    assert "format version 1" in old and "accuracy: unknown" in old and "was trained on" in old


def test_review_ranks_every_example_and_edit_forgets_by_its_name():
    assert command("review", "model").count(".png") >= 19
    command("review", "model", "--out", "review.csv")
    _, first, *rest = table("review.csv")
    assert first[0].endswith("one/3_20.png") and "looks like <b>seven" in first[3]
    assert len(rest) == 18 and "'=five" in [row[1] for row in rest]
    shutil.rmtree("train")
    command("edit", "model", "--forget", first[0])
    assert counts() == dict.fromkeys(CLASSES, 6)


def test_edit_takes_repeated_options_and_leaves_the_original():
    before = Path("model").read_bytes()
    renames = ["--rename", "one", "1", "--rename", "=five", "5"]
    command("edit", "model", *renames, "--remove", "<b>seven", "--out", "new/model")
    assert counts("new/model") == {"1": 7, "5": 6} and Path("model").read_bytes() == before


def test_edit_keeps_classes_that_are_numbers_as_numbers():
    FewShotClassifier().fit([[0], [3], [6], [9]], [1, 2, 3, 4]).save("numbers")
    command("edit", "numbers", "--rename", "1", "2", "--remove", "4")
    assert counts("numbers") == {2: 2, 3: 1}
    command("edit", "numbers", "--rename", "2", "low", "--rename", "3", "high")
    assert counts("numbers") == {"high": 1, "low": 2}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("edit model", "nothing to do"),
        ("edit model --remove one --rename two 2", "no class 'two'"),
        ("edit model --rename one a --rename one b", "twice"),
        ("edit model --rename one", "two names"),
        ("edit model --remove one --overwrite", "no effect"),
        ("edit model --remove one --out c.yaml", "exists"),
        ("edit none/model --remove one", "no model file"),
        ("add model test --device cuda:99", "no device"),
        ("calibrate model train", "4 or more labelled"),
        ("calibrate model test --others train", "4 or more images of other"),
        ("evaluate model test --out results.txt", ".json or .html"),
        ("review model --out model --overwrite", "is the model"),
        ("suggest model others --out others/5_0.png --overwrite", "one of the images"),
        ("suggest model train", "no readable image that is new"),
    ],
)
def test_a_refused_command_changes_no_file(arguments, message):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = files()
    with pytest.raises(MetaDeltaError, match=message):
        command(*arguments.split())
    assert files() == before


@pytest.mark.parametrize(
    "arguments",
    [
        "add model test",
        "edit model --remove one",
        "calibrate model test",
        "evaluate model test",
        "review model",
        "suggest model test",
    ],
)
def test_an_output_that_is_being_written_is_refused(arguments):
    with locked(Path("a.json")), pytest.raises(MetaDeltaError, match="Another command"):
        command(*arguments.split(), "--out", "a.json")


def test_add_learns_the_suggestions_that_were_given_a_label():
    Path("test/broken.png").write_bytes(b"not an image")
    command("suggest", "model", "test", "-n", 5, "--out", "lists/next.csv")
    header, *rows = table("lists/next.csv")
    printed = list(csv.reader(io.StringIO(command("suggest", "model", "test", "-n", 5))))
    assert printed == [header, *([file.removeprefix("../"), *rest] for file, *rest in rows)]
    with pytest.raises(MetaDeltaError, match="Fill in"):
        command("add", "model", "lists/next.csv")
    rows[0][1] = rows[3][1] = "new"
    with Path("lists/next.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    command("add", "model", "lists/next.csv", "--out", "more")
    assert counts("more") == counts() | {"new": 2}


def test_evaluate_writes_the_figures_of_python():
    copy("test/one", 2, [21])
    command("evaluate", "model", "test", "--others", "others", "--out", "results.json")
    results, model = json.loads(Path("results.json").read_text()), FewShotClassifier.load("model")
    files = sorted(Path("test").glob("*/*"))
    wrong = [
        f for f, label in zip(files, model.predict(files), strict=True) if label != f.parent.name
    ]
    assert {m["image"] for m in results["mistakes"]} == {str(f.absolute()) for f in wrong} != set()
    assert results["accuracy"] == pytest.approx(1 - len(wrong) / 19)
    assert results["interval"][0] < results["accuracy"] < results["interval"][1]
    matrix, one = np.array(results["confusion_matrix"]), results["classes"][2]
    assert (one["label"], one["images"]) == ("one", matrix[2].sum())
    assert (one["precision"], one["recall"]) == (
        matrix[2, 2] / matrix[:, 2].sum(),
        matrix[2, 2] / 7,
    )
    known, others = model.score_samples(files), model.score_samples("others")
    assert results["rejection"]["auroc"] == pytest.approx((known[:, None] > others).mean())
    assert results["rejection"]["others_rejected"] == np.mean(
        model.predict("others", unknown=0) == 0
    )


def test_the_page_stands_alone_and_keeps_names_as_text():
    copy("test/one", 2, [21])
    command("evaluate", "model", "test", "--out", "results.html")
    page = Path("results.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;seven" in page and "<b>seven" not in page
    assert "2_21.png" in page and page.count('src="') == page.count('src="data:') >= 5
    assert "http" not in page.partition("<img")[0] and "<circle" in page


def test_calibrate_is_kept_and_shown():
    assert "of the 8 others" in command("calibrate", "model", "test", "--others", "others")
    assert "18 held-out images and 8 others" in command("info", "model")
    assert "calibrated on 18 of the images" in command("evaluate", "model", "test")


def test_help_names_every_preset():
    printed = command("fit", "--help")
    assert all(name in printed for name in preset_names())
