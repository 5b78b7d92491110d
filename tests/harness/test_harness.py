import csv
import io
import json
import re
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import psutil
import pytest
from helpers import ROOT, SAMPLE, metadelta, python
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from metadelta.data.datasets import read_split
from metadelta.errors import MetaDeltaError
from metadelta.harness.ingestion.generators import BatchGenerator, ImageStore
from metadelta.harness.ingestion.job import Ingestion, draw_protocol_tasks, prepare
from metadelta.harness.ingestion.submissions import opened
from metadelta.harness.metrics import mean_and_interval, task_metrics
from metadelta.harness.predictions import checked
from metadelta.harness.scoring.comparison import Contender, score_table
from metadelta.harness.scoring.report import render_report
from metadelta.harness.scoring.results import Results, TaskResult
from metadelta.harness.scoring.scorer import Scoring, score

BRIGHTNESS = ROOT / "tests/fixtures/brightness"


def ingestion(submission, output, *flags, **options):
    flags = [f"--submission_dir={submission}", f"--output_dir_ingestion={output}", *flags]
    return python(ROOT / "ingestion/ingestion.py", "--test_tasks_per_dataset=5", *flags, **options)


def scores(path):
    return {
        key: float(value)
        for key, value in (line.split(":") for line in path.read_text().splitlines())
    }


def altered(folder, old, new):
    folder.mkdir()
    (folder / "model.py").write_text((BRIGHTNESS / "model.py").read_text().replace(old, new))
    return folder


@pytest.fixture(scope="module")
def ingested(tmp_path_factory):
    """From a zip with a wrapping folder, and with every official flag."""
    folder = tmp_path_factory.mktemp("brightness")
    archive = shutil.make_archive(folder / "entry", "zip", BRIGHTNESS.parent, BRIGHTNESS.name)
    flags = "--seed=93 --verbose=False --debug_mode=1 --image_size=128 --max_time=60"
    flags += " --overwrite_previous_results=False"
    ingestion(archive, folder / "out", f"--input_data_dir={SAMPLE}", *flags.split())
    return folder / "out"


@pytest.mark.slow
def test_scores_equal_the_official_programs_under_every_key(ingested, tmp_path):
    """The expected file is the official programs' output for this submission and these flags."""
    flags = "--seed=93 --noverbose --debug_mode=1 --private_information=False"
    flags += " --test_tasks_per_dataset=5"
    python(
        ROOT / "scoring/scoring.py",
        f"--results_dir={ingested}",
        f"--output_dir_scoring={tmp_path}",
        *flags.split(),
    )
    ours, official = (
        scores(tmp_path / "scores.txt"),
        scores(ROOT / "tests/fixtures/official_scores.txt"),
    )
    assert list(ours) == [*official, "duration"]
    assert {key: ours[key] for key in official} == pytest.approx(official, abs=1e-12)


@pytest.mark.slow
def test_the_logger_writes_the_official_files(ingested):
    rows = list(
        csv.DictReader(io.StringIO((ingested / "logs/meta_train/performance.csv").read_text()))
    )
    assert [(row["Normalized Accuracy"], row["Loss"]) for row in rows] == [("1.0", "0.5")] * 2
    assert len(np.loadtxt(ingested / "logs/meta_train/ground_truth/iteration_2.out")) == 100


@pytest.mark.slow
def test_scoring_needs_no_image_and_can_hide_names(ingested, tmp_path):
    data = shutil.copytree(SAMPLE, tmp_path / "labels", ignore=shutil.ignore_patterns("images"))
    score(Scoring(data, ingested, tmp_path / "out", hide_names=True))
    written = "".join(path.read_text() for path in (tmp_path / "out").iterdir())
    assert "Dataset 3" in written and "GREEK" not in written


@pytest.mark.slow
def test_scoring_refuses_to_mark_against_other_tasks(ingested, tmp_path):
    with pytest.raises(MetaDeltaError, match="'Seed: 93', but scoring has 1"):
        score(Scoring(SAMPLE, ingested, tmp_path, seed=1))


@pytest.mark.parametrize(
    ("protocol", "key"), [("aaai2021", "set1_score"), ("neurips2021", "score")]
)
@pytest.mark.slow
def test_the_2021_protocols_have_their_own_tasks_and_keys(tmp_path, protocol, key):
    submission = altered(
        tmp_path / "entry",
        "        return self\n",
        "        print(images.shape)\n        return self\n",
    )
    metadelta(
        "run", "--out", tmp_path, "--submission", submission, "--protocol", protocol, "--tasks", 2
    )
    assert list(scores(tmp_path / "scoring/scores.txt")) == [key, "conf_int", "Duration"]
    assert len(np.loadtxt(tmp_path / "ingestion/task_6.predict")) == 95
    shape = {"aaai2021": "[5, 3, 28, 28]", "neurips2021": "[25, 3, 128, 128]"}[protocol]
    assert shape in (tmp_path / "ingestion/logs/output.txt").read_text()


@pytest.mark.parametrize(
    ("where", "flag", "message"),
    [
        ("        for task in train(2):", "--time_budget=15", "time budget ran out"),
        ("        images, labels, _, ways", "--max_time=1", "Task 1 took over the 1 s"),
    ],
    ids=["budget", "task"],
)
@pytest.mark.slow
def test_a_hanging_submission_is_stopped_with_its_children(tmp_path, where, flag, message):
    sleeper = "[sys.executable, '-c', 'import time; time.sleep(999)', __file__]"
    hang = f"        import subprocess, sys; subprocess.run({sleeper})\n"
    outcome = ingestion(
        altered(tmp_path / "entry", where, hang + where), tmp_path / "out", flag, check=False
    )
    assert outcome.returncode == 1 and message in outcome.stderr
    assert not [
        p
        for p in psutil.process_iter(["cmdline"])
        if str(tmp_path) in "".join(p.info["cmdline"] or [])
    ]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("1 / 0", r"Task 1: The submission raised(.|\n)*ZeroDivisionError"),
        ("raise SystemExit(7)", "Task 1: .* exit status 7"),
    ],
)
@pytest.mark.slow
def test_a_failing_submission_is_explained(tmp_path, fault, message):
    submission = altered(tmp_path / "entry", "return torch.cdist", f"{fault}; return torch.cdist")
    assert re.search(message, ingestion(submission, tmp_path / "out", check=False).stderr)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (np.zeros((5, 95)), r"shape \(5, 95\)"),
        (np.full((95, 5), np.nan), "NaN"),
        (np.full(95, 5), "from 0 to 4"),
        (None, "shape"),
    ],
)
def test_wrong_answers_name_the_task(answer, message):
    task = draw_protocol_tasks(SAMPLE, "aaai2021", 1, 0)[1][0]
    with pytest.raises(MetaDeltaError, match=f"Task 3: .*{message}"):
        checked(answer, task, "Task 3")


@pytest.mark.slow
def test_a_saved_learner_answers_with_the_configs_decoder(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def first(support, labels, query, balanced):\n"
        "    return torch.eye(int(labels.max()) + 1)[[0] * len(query)]\n"
    )
    (tmp_path / "mine.yaml").write_text("extends: fast\ndecoder: {name: 'mine:first'}")
    command = ["run", "--out=out", "--config=mine.yaml", "--protocol=aaai2021", "--tasks=1"]
    command.append(f"--learner={ROOT / 'tests/fixtures/learner_v1'}")
    assert "Score: 20.00" in metadelta(*command, cwd=tmp_path).stdout
    assert "resumed with 3 of 3" in metadelta(*command, "--resume", cwd=tmp_path).stdout


def test_an_unknown_protocol_is_refused():
    with pytest.raises(MetaDeltaError, match="one of cross-domain, aaai2021"):
        draw_protocol_tasks(SAMPLE, "aaai", 1, 0)


def test_a_zip_may_not_lead_outside(tmp_path):
    with zipfile.ZipFile(tmp_path / "entry.zip", "w") as archive:
        archive.writestr("../model.py", "")
    with (
        pytest.raises(MetaDeltaError, match=r"'\.\./model\.py' leads outside"),
        opened(tmp_path / "entry.zip"),
    ):
        pass


def test_broken_test_images_are_all_named(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.png").write_text("no image")
    with pytest.raises(MetaDeltaError, match=r"a\.png.*\n.*b\.png"):
        ImageStore(16).check(
            [tmp_path / "a.png", SAMPLE / "GREEK/images/00000.jpg", tmp_path / "b.png"]
        )


def test_batches_cover_every_image_with_class_ids_that_follow_on():
    batches = list(BatchGenerator(ImageStore(16), read_split(SAMPLE, "meta-train"), 100, 0)(6))
    assert np.bincount(np.concatenate([labels for _, labels in batches])).tolist() == [28] * 18
    assert batches[0][0].shape == (100, 3, 16, 16)


def test_validation_sets_are_taken_from_the_training_sets(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"validation_datasets": 1, "own key": 2}))
    job = prepare(Ingestion(SAMPLE, tmp_path, tmp_path), tmp_path)
    assert (len(job.train), len(job.validation)) == (2, 1)
    (tmp_path / "config.json").write_text(json.dumps({"validation_datasets": 3}))
    with pytest.raises(MetaDeltaError, match="Lower validation_datasets"):
        prepare(Ingestion(SAMPLE, tmp_path, tmp_path), tmp_path)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_metrics_equal_scikit_learns(pairs):
    truth, predicted = np.array(pairs).T
    expected = metrics.precision_recall_fscore_support(
        truth, predicted, average="macro", zero_division=0
    )
    ours = task_metrics(truth, np.eye(5)[predicted], ways=5)
    assert [ours[f"macro_{name}"] for name in ("precision", "recall", "f1_score")] == pytest.approx(
        expected[:3]
    )


def test_the_interval_is_students():
    assert mean_and_interval([1, 2, 3]) == pytest.approx((2, 4.302653 / 3**0.5))


def results(seed, *values, dataset="A"):
    tasks = [
        TaskResult(dataset, 5, 1, f"{seed}-{n}", {"accuracy": v}) for n, v in enumerate(values)
    ]
    return Results("aaai2021", seed, 10, 2 * 10**9, tuple(tasks))


def test_differences_are_paired_on_the_tasks_that_runs_share():
    base = Contender("base", runs=[results(1, 0.2, 0.8)])
    better = Contender("better", runs=[results(1, 0.3, 0.9), results(2, 0.7, 0.9)])
    apart = replace(base, runs=[results(3, 0.5, 0.5)])
    _, _, row, unpaired = score_table([base, better, apart])
    assert row == ["better", "1 2", "70.00", "45.01", "14.14", "10.00", "0.00", "2", "10", "2.0"]
    assert unpaired[5:8] == ["", "", ""]


def test_names_stay_text_in_the_report():
    name = "<script>$x^$"
    account = {
        "workers": {name: {"curve": [{"batches": 0, "accuracy": 0.5, "kept": True}]}},
        "notes": [name],
    }
    page = render_report(results(1, 0.5, 0.6, dataset=name), account, {})
    assert "<script" not in page and page.count("&lt;script&gt;$x^$") >= 4
