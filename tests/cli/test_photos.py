"""The commands for one's own images. Most run in this process, to spare torch's start-up."""

import csv
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import DIGITS, SAMPLE, metadelta, python
from typer.testing import CliRunner

from metadelta import FewShotClassifier, MetaDeltaError, __version__
from metadelta.classifier.corrections import read_additions
from metadelta.classifier.model import Model
from metadelta.cli.app import app
from metadelta.learner.embedder import Embedder
from metadelta.system.locks import locked

LABELS = ["007", "=<b>Größe", "NA"]


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def command(*arguments):
    return invoke(*arguments).stdout


def copy(folder, digit, rows):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for row in rows:
        shutil.copy(DIGITS.files[DIGITS.rows_by_class[digit][row]], Path(folder, f"{row}.png"))


def table(path="out.csv"):
    with Path(path).open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        return list(csv.reader(file))


def printed_table(*arguments):
    return list(csv.reader(io.StringIO(command(*arguments))))


def hidden_files():
    return sorted(map(str, Path().rglob(".*")))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, tiny_config):
    """A folder with `train`, `new` and `model`, and what `fit` printed."""
    folder = tmp_path_factory.mktemp("photos")
    for number, (digit, label) in enumerate(zip([0, 2, 3], LABELS, strict=True)):
        copy(folder / f"train/{label}", digit, range(8))
        copy(folder / f"new/{number}/deep", digit, range(8, 12))
    model = folder / "model"
    tiny_config.save(config := folder / "config.yaml")
    return folder, command("fit", folder / "train", "--out", model, "--config", config)


@pytest.fixture(autouse=True)
def photos(fitted, tmp_path, monkeypatch):
    folder, printed = fitted
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "photos"))
    return printed


@pytest.fixture
def interrupted(monkeypatch):
    """Stop `predict` on 72 images after its first 64. Return the sizes of later batches."""
    monkeypatch.setattr(Embedder, "chunk_size", 64)
    for digit in range(6):
        copy(f"many/{digit}", digit, range(12))
    answers, batches = Model.answer, []

    def counted(self, images):
        batches.append(len(images))
        return answers(self, images)

    def stopped(self, images):
        if batches:
            raise KeyboardInterrupt
        return counted(self, images)

    monkeypatch.setattr(Model, "answer", stopped)
    command("predict", "model", "many", "--out", "out.csv")
    assert batches == [64] and not Path("out.csv").exists()
    monkeypatch.setattr(Model, "answer", counted)
    batches.clear()
    return batches


def test_version():
    assert command("--version") == f"metadelta {__version__}\n"


def test_fit_reports_each_class_and_never_overwrites_unasked(photos):
    assert all(label in photos for label in LABELS) and "Leave-one-out" in photos
    with pytest.raises(MetaDeltaError, match="model exists"):
        command("fit", "train", "--out", "model")


@pytest.mark.slow
def test_a_broken_image_is_marked_and_the_rest_goes_on():
    Path("new/0/broken.JPG").write_text("no image")
    Path("new/notes.txt").touch()
    outcome = metadelta("predict", "model", "new", "--out", "out.csv", check=False)
    header, broken, *rows = table()
    assert outcome.returncode == 1 and "broken.JPG cannot be read" in outcome.stderr
    assert outcome.stderr.startswith("Warning: ") and outcome.stderr.count("notes.txt") == 1
    assert header == ["file", "label", "confidence"]
    assert broken == ["new/0/broken.JPG", "(unreadable)", ""]
    assert [row[1] for row in rows] == ["007"] * 4 + ["'=<b>Größe"] * 4 + ["NA"] * 4


def test_images_that_are_all_broken_are_marked():
    Path("broken.jpg").write_text("no image")
    with pytest.raises(MetaDeltaError, match="1 images could not be read"):
        command("predict", "model", "broken.jpg", "--out", "out.csv", "--top", 2, "--unknown")
    assert table()[1] == ["broken.jpg", "(unreadable)", "", "", "", ""] and not hidden_files()


@pytest.mark.parametrize("flags", [[], ["--out", "-"]])
def test_without_a_file_the_same_csv_is_printed(flags):
    command("predict", "model", "new", "--out", "out.csv")
    printed = invoke("predict", "model", "new", *flags).stdout_bytes
    assert printed == Path("out.csv").read_bytes() and len(table()) == 13
    assert not hidden_files() and not Path("-").exists()


def test_runners_up_and_the_unknown_score_are_those_of_python():
    shutil.copy(SAMPLE / "POLYGONS/images/00008.jpg", "new/stranger.jpg")
    header, *rows = printed_table("predict", "model", "new", "--top", 9, "--unknown")
    assert ",".join(header) == (
        "file,label,confidence,label_2,confidence_2,label_3,confidence_3,unknown_score"
    )
    model, files = FewShotClassifier.load("model"), [row[0] for row in rows]
    labels = model.predict(files, unknown="unknown")
    assert labels[-1] == "unknown" and [row[1].lstrip("'") for row in rows] == list(labels)
    for row, probabilities in zip(rows, model.predict_proba(files), strict=True):
        given = [(row[i].lstrip("'"), float(row[i + 1])) for i in (1, 3, 5) if row[i + 1]]
        best = np.argsort(-probabilities)[: len(given)]
        assert [label for label, _ in given] == list(model.classes_[best])
        assert [p for _, p in given] == pytest.approx(probabilities[best], abs=1e-4)
    scores = [float(row[-1]) for row in rows]
    assert scores == pytest.approx(1 - model.score_samples(files), abs=1e-4)


def test_predict_runs_on_the_chosen_device():
    assert len(printed_table("predict", "model", "new", "--device", "cpu")) == 13
    with pytest.raises(MetaDeltaError, match="cuda:99"):
        command("predict", "model", "new", "--device", "cuda:99")


@pytest.mark.parametrize("flags", [["--link"], ["--review-below", 0], ["--overwrite"]])
def test_an_option_with_no_effect_is_refused(flags):
    with pytest.raises(MetaDeltaError, match=f"{flags[0]} has no effect"):
        command("predict", "model", "new", *flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out model", "is the model"),
        ("--out new/../MODEL", "is the model"),
        ("--out soft", "is the model"),
        ("--gallery hard", "is the model"),
        ("--out new/0/deep/8.png", "one of the images"),
        ("--gallery image", "one of the images"),
        ("--out a --gallery A", "collide"),
        ("--out a --gallery dangling", "collide"),
        ("--out a --gallery a/b", "collide"),
        ("--out a --sort-into a/b", "collide"),
        ("--out a --sort-into model", "is a file"),
    ],
)
def test_outputs_may_not_be_inputs_or_one_another(flags, message):
    for link, target in [("soft", "model"), ("image", "new/1/deep/9.png"), ("dangling", "a")]:
        Path(link).symlink_to(target)
    os.link("model", "hard")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    with pytest.raises(MetaDeltaError, match=message):
        command("predict", "model", "new", "--overwrite", *flags.split())
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


@pytest.mark.parametrize(
    ("option", "held"), [("--out", "a"), ("--gallery", "a"), ("--sort-into", "a/_review")]
)
def test_two_commands_cannot_share_an_output(option, held):
    with locked(Path(held)), pytest.raises(MetaDeltaError, match="Another command is writing"):
        command("predict", "model", "new", option, "a")


def test_an_interrupted_prediction_carries_on_and_answers_changed_images_again(interrupted):
    (log,) = map(Path, hidden_files())
    log.write_bytes(log.read_bytes()[:-4])  # As a power cut would leave it.
    changed = Path("many/0/0.png")
    times = changed.stat().st_atime_ns, changed.stat().st_mtime_ns
    shutil.copy("new/1/deep/8.png", "many/0/1.png")  # The same as an image that was answered.
    changed.write_bytes(Path("train/NA/0.png").read_bytes() + b"new")
    os.utime(changed, ns=times)
    Path("many/1/0.png").unlink()
    outcome = invoke("predict", "model", "many", "--out", "out.csv")
    assert interrupted == [10] and "61 of 71 images were already answered" in outcome.stderr
    resumed, whole = table(), printed_table("predict", "model", "many")
    assert [row[0] for row in resumed] == [row[0] for row in whole]
    assert [row[1] for row in resumed[1:3]] == ["NA", "'=<b>Größe"] and not hidden_files()
    confidences = [[float(row[2]) for row in rows[1:]] for rows in (resumed, whole)]
    assert confidences[0] == pytest.approx(confidences[1], abs=0.02)


@pytest.mark.parametrize("change", ["--overwrite", "--unknown", "--top=2", "model"])
def test_another_model_or_option_starts_afresh(interrupted, change):
    if change == "model":
        before = Path("model").stat()
        FewShotClassifier.load("model").add(["many/5/0.png"], ["nine"]).save("model")
        os.utime("model", ns=(before.st_atime_ns, before.st_mtime_ns))
    flags = [] if change == "model" else [change]
    outcome = invoke("predict", "model", "many", "--out", "out.csv", *flags)
    assert interrupted == [64, 8] and "Resum" not in outcome.stderr and not hidden_files()


def test_any_file_name_survives_the_csv_sorting_and_the_gallery():
    names = ["a\rb.png", "a\nb.png", 'a,"b.png', "a\\b.png", "\udcff.png", "n" * 251 + ".png"]
    for row, name in enumerate(names):
        for digit in (0, 2):
            Path(f"odd/{digit}").mkdir(parents=True, exist_ok=True)
            shutil.copy(DIGITS.files[DIGITS.rows_by_class[digit][row]], f"odd/{digit}/{name}")
    flags = ["--sort-into", "sorted", "--review-below", 1, "--gallery", "g.html"]
    command("predict", "model", "odd", "--out", "out.csv", *flags)
    originals = sorted(Path("odd").glob("*/*"))
    assert [Path(row[0]) for row in table()[1:]] == originals
    placed = sorted(file.read_bytes() for file in Path("sorted").glob("*/*"))
    assert placed == sorted(file.read_bytes() for file in originals)


def test_sorting_places_an_image_each_time_that_it_changes():
    for row in range(3):
        shutil.copy(f"train/NA/{row}.png", "photo.png")
        command("predict", "model", "photo.png", "--sort-into", "sorted", "--review-below", 0)
    assert len({file.read_bytes() for file in Path("sorted/NA").iterdir()}) == 3


@pytest.mark.parametrize("flags", [[], ["--link"]])
def test_sorting_keeps_every_image_once_and_the_originals(flags):
    shutil.copy(SAMPLE / "POLYGONS/images/00008.jpg", "new/stranger.jpg")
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


def test_add_takes_a_file_with_runners_up_and_scores():
    command("predict", "model", "new", "--out", "out.csv", "--top", 2, "--unknown")
    rows = table()
    rows[1][1] = "NA"
    Path("out.csv").write_text("\n".join(map(",".join, rows)), encoding="utf-8")
    files, labels = read_additions(FewShotClassifier.load("model").model_, Path("out.csv"))
    assert (files, list(labels)) == ([Path(rows[1][0])], ["NA"])


def test_a_label_that_a_spreadsheet_has_bent_makes_no_new_class():
    Path("more.csv").write_text("file,label\nnew/0/deep/8.png,7\n")
    with pytest.raises(MetaDeltaError, match="'7' is almost the model's '007'"):
        command("add", "model", "more.csv")


def test_evaluate_counts_a_class_that_the_model_lacks_as_errors():
    for digit, label in zip([0, 2, 3, 5], [*LABELS, "nine"], strict=True):
        copy(f"held_out/{label}", digit, range(8, 12))
    printed = command("evaluate", "model", "held_out")
    assert "Accuracy: 75.0% of 16 images" in printed
    assert "Taken for" in printed and "errors:\n  nine" in printed


@pytest.mark.slow
def test_predict_imports_neither_scipy_nor_scikit_learn():
    program = (
        "import sys; from metadelta.cli.app import app; app(sys.argv[1:], standalone_mode=False);"
        "print({'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert python("-c", program, "predict", "model", "new").stdout.endswith("\nset()\n")
