"""Nothing stale is passed off as new, and nothing of the user's is moved or lost."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import FIXTURES, SAMPLE

from metadelta.cli.launch import ingestion_request
from metadelta.errors import MetaDeltaError
from metadelta.harness.ingestion import watchdog
from metadelta.harness.ingestion.watchdog import ingest
from metadelta.harness.outputs import INGESTION, SCORING
from metadelta.harness.pipeline import run_and_score
from metadelta.harness.predictions import prediction_path, write_predictions
from metadelta.harness.scoring import scorer
from metadelta.harness.scoring.scorer import Scoring, score
from metadelta.packaging.zips import new_zip
from metadelta.system.files import read_json, write_text
from metadelta.system.yaml_files import read_yaml, write_yaml


@pytest.fixture(autouse=True)
def answered(tmp_path, monkeypatch):
    """Answer every task rightly in place of the child process, and list how many each time."""
    counts = []

    def answer(child, job, *_):
        counts.append(len(job.tasks) - job.answered)
        for number, task in list(enumerate(job.tasks, start=1))[job.answered :]:
            write_predictions(prediction_path(job.request.output, number), task.query_labels)

    monkeypatch.setattr(watchdog, "Child", Mock())
    monkeypatch.setattr(watchdog, "_watch", answer)
    monkeypatch.setattr(scorer, "render_report", lambda *_: "page")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "brightness", "entry")
    return counts


def request(out="out", data=SAMPLE, **given):
    defaults = dict.fromkeys(["preset", "file", "learner", "ray"])
    defaults |= {"submission": Path("entry"), "resume": True, "tasks": 1, "time_budget": 1e6}
    return ingestion_request(Path(data), Path(out), **defaults | given)


def write(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")


def shuffle_labels(table):
    header, *rows = Path(table).read_text().splitlines()
    names, labels = zip(*(row.split(",") for row in rows), strict=True)
    pairs = zip(names, np.random.default_rng(0).permutation(labels), strict=True)
    Path(table).write_text("\n".join([header, *map(",".join, pairs)]))


def touch_up(pattern):
    for file in Path().glob(pattern):
        file.write_bytes(file.read_bytes() + b" ")


@pytest.fixture
def everything():
    """A request with its own data, code, plug-in, weights and learner."""
    shutil.copytree(SAMPLE, "data")
    shutil.copytree(FIXTURES / "learner_v1", "learner")
    write("entry/table.csv", "weights.bin", "my_helper.py")
    Path("entry/options.py").write_text("# This reads logger.context.")
    Path("my_decoder.py").write_text("import my_helper")
    config = "extends: fast\ndecoder: {name: 'my_decoder:decode'}\n"
    Path("mine.yaml").write_text(config)
    Path("weights.yaml").write_text(config + "workers: {mobilenet: {weights: weights.bin}}")
    return {"data": "data", "file": Path("mine.yaml"), "learner": Path("learner")}


def first_set(split):
    return read_json(SAMPLE / "info/meta_splits.txt")[split][0]


@pytest.mark.parametrize(
    ("change", "target", "message"),
    [
        (shuffle_labels, f"data/{first_set('meta-test')}/labels.csv", "other labels"),
        (shuffle_labels, f"data/{first_set('meta-train')}/labels.csv", "other labels"),
        (touch_up, f"data/{first_set('meta-test')}/images/*", "other images"),
        (touch_up, f"data/{first_set('meta-train')}/images/00003.*", "other images"),
        (touch_up, "entry/model.py", "another submission: model.py"),
        (touch_up, "entry/table.csv", "another submission: table.csv"),
        (write, "entry/numpy.py", "another submission: numpy.py"),
        (touch_up, "my_decoder.py", "another plug-in my_decoder.py"),
        (touch_up, "my_helper.py", "another plug-in my_helper.py"),
        (touch_up, "learner/*.safetensors", "another learner"),
        (touch_up, "weights.bin", "another set of weights"),
    ],
)
def test_resuming_refuses_whatever_has_changed(everything, change, target, message):
    if target == "weights.bin":
        everything |= {"file": Path("weights.yaml"), "learner": None}
    ingest(request(**everything))
    change(target)
    with pytest.raises(MetaDeltaError, match=message):
        ingest(request(**everything))
    assert len(list(Path("out").glob("task_*"))) == 3


def test_resuming_goes_by_content_and_says_so(everything, answered):
    ingest(request("entry/out", **everything))
    Path("entry/out/task_3.predict").unlink()
    write("entry/cache.npy")
    for name in ("data", "learner"):
        everything[name] = Path(name).rename(f"moved_{name}")
    seen = []
    ingest(request("entry/out", **everything), lambda status: seen.extend(status.report["notes"]))
    assert answered == [3, 1]
    assert seen == ["The run was resumed with 2 of 3 tasks answered."]
    assert Path("entry/out/logs/events.txt").read_text().count(seen[0]) == 1


def test_a_run_with_no_digests_is_not_resumed():
    ingest(request())
    Path("out/logs/request.json").write_text('{"settings": {}, "began": 0}')
    with pytest.raises(MetaDeltaError, match="kept no digest"):
        ingest(request())


def test_scoring_refuses_other_labels_and_takes_metadata_without_a_digest():
    ingest(request())
    shutil.copytree(SAMPLE, "labels", ignore=shutil.ignore_patterns("images"))
    scoring = Scoring(Path("labels"), Path("out"), Path("scores"))
    assert score(scoring).score()[0] == 1
    shuffle_labels(f"labels/{first_set('meta-test')}/labels.csv")
    with pytest.raises(MetaDeltaError, match="other test images or labels"):
        score(scoring)
    path = Path("out/metadata_ingestion")
    official = ["Total execution time", "Number of test datasets", "Tasks per dataset"]
    write_yaml(path, {key: read_yaml(path)[key] for key in official})
    assert score(replace(scoring, data=SAMPLE)).score()[0] == 1


def test_a_run_moves_only_what_an_earlier_run_wrote():
    mine = ["ingestion/ingestion.py", "ingestion/metadata", "scoring/scoring.py"]
    write(*mine)
    for _ in range(2):
        run_and_score(request(".", resume=False))
    assert [Path(name).read_text() for name in mine] == ["mine"] * 3
    [earlier] = Path().glob("earlier_*")
    assert {path.name for path in earlier.glob("*/*")} == {
        *(f"task_{number}.predict" for number in (1, 2, 3)),
        *("logs", "model", "metadata_ingestion"),
        *("scores.txt", "results.json", "detailed_results.html"),
    }


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_programs_leave_the_users_files_where_they_are(overwrite):
    write("out/thesis.txt", "out/photos/a.jpg")
    for _ in range(2):
        ingest(replace(request(resume=False), overwrite=overwrite))
        score(Scoring(SAMPLE, Path("out"), Path("out"), overwrite=overwrite))
    assert Path("out/thesis.txt").exists() and Path("out/photos/a.jpg").exists()
    for name in ("scores.txt", "task_1.predict"):
        assert len(list(Path().rglob(name))) == (1 if overwrite else 2)


@pytest.mark.parametrize(
    ("output", "name"),
    [(INGESTION, "model/mine.pt"), (INGESTION, "logs/.diary"), (SCORING, "results.json")],
)
def test_the_users_files_with_an_outputs_name_are_refused(output, name):
    write(f"out/{name}")
    with pytest.raises(MetaDeltaError, match="not from an earlier run"):
        output.clear(Path("out"), overwrite=True, inputs=[])
    assert Path("out", name).read_text() == "mine"


def test_earlier_output_moves_beside_its_folder_unless_overwritten_or_in_use():
    for text in ("first", "second", "third"):
        SCORING.clear(Path("out"), overwrite=text == "third", inputs=[])
        write_text(Path("out/scores.txt"), text)
    assert sorted(path.read_text() for path in Path().glob("*/scores.txt")) == ["first", "third"]
    ingest(request())
    with pytest.raises(MetaDeltaError, match="in use"):
        INGESTION.clear(Path("out"), overwrite=True, inputs=[Path("out/model")])


def test_a_mount_point_is_used_without_writing_beside_it(monkeypatch):
    monkeypatch.setattr("os.path.ismount", lambda path: True)
    beside = set()
    for _ in range(2):
        ingest(request("app/out", resume=False), lambda _: beside.update(Path("app").iterdir()))
    assert beside == {Path("app/out")} and list(Path("app/out").glob("earlier_*/task_1.predict"))


def test_a_second_command_is_refused_while_the_first_writes():
    refused = []

    def intrude(_):
        for command, out in ((ingest, "out/ingestion"), (run_and_score, "out")):
            with pytest.raises(MetaDeltaError, match="Another command") as error:
                command(request(out, resume=False))
            refused.append(error)

    assert run_and_score(request(), intrude).score()[0] == 1 and len(refused) == 2
    with SCORING.lock(Path("out/scoring")), pytest.raises(MetaDeltaError, match="Another command"):
        score(Scoring(SAMPLE, Path("out/ingestion"), Path("out/scoring")))
    assert sorted(path.name for path in Path("out").iterdir()) == ["ingestion", "scoring"]


def test_a_zip_has_one_writer_and_replaces_only_a_zip():
    write("config.yaml")
    with new_zip(Path("a.zip"), overwrite=False):
        for name, message in (("a.zip", "Another command"), ("config.yaml", "not a zip")):
            with pytest.raises(MetaDeltaError, match=message), new_zip(Path(name), overwrite=True):
                pass
    assert Path("config.yaml").read_text() == "mine"
