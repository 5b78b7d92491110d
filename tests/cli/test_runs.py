"""Whole runs, with tiny models in real processes."""

import csv
import io
import json
import re
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest
import yaml
from helpers import metadelta, wait_until

from benchmarks.trouble import survivors
from metadelta.config import load_config
from metadelta.harness.scoring.results import Results
from metadelta.system.fork_server import CAN_FORK

pytestmark = pytest.mark.slow

PLUGINS = """
import os, torch

class Pixels(torch.nn.Module):
    def __init__(self, fatal=False):
        super().__init__()
        self.norm, self.fatal = torch.nn.GroupNorm(1, 3), fatal

    def forward(self, images):
        if self.fatal and torch.is_grad_enabled():
            os._exit(9)
        return self.norm(images)

def doomed():
    return Pixels(fatal=True)

def always_first(support, labels, query, balanced, *, certainty):
    answer = torch.zeros(len(query), int(labels.max()) + 1)
    answer[:, 0] = certainty
    return answer
"""


def workers_of(command):
    """They descend from the controller, through the fork server where there is one."""
    return command.children()[0].children(recursive=True)[1 if CAN_FORK else 0 :]


def predictions(out):
    return [np.loadtxt(out / f"ingestion/task_{number}.predict") for number in range(1, 10)]


def account(out):
    return json.loads((out / "ingestion/logs/report.json").read_text())


def test_four_workers_train_and_the_ensemble_answers(tiny_run):
    out, printed = tiny_run
    workers = account(out)["workers"]
    assert [worker["batches"] for worker in workers.values()] == [4, 4, 4, 12]
    assert all(worker["curve"][0]["batches"] == 0 for worker in workers.values())
    assert len(account(out)["ensemble"]["candidates"]) == 5
    assert list(account(out)["gains"]["added"]) == ["vit"]
    score = Results.load(out / "scoring").score()[0]
    assert score > 0.4  # Chance is 0.
    assert f"Score: {100 * score:.2f}" in printed and "\x1b" not in printed
    assert re.search(r"vit: .*validation \d+", printed)
    assert list((out / "ingestion/logs/meta_validation").glob("*/performance.csv"))


def test_the_report_is_one_whole_page(tiny_run):
    page = (tiny_run[0] / "scoring/detailed_results.html").read_text()
    assert page.count("<svg") == 3 and "The ensemble chose" in page
    assert not re.search(r'(src|href)="(?!#)', page)


@pytest.fixture(scope="module")
def repeat(tiny_run, tmp_path_factory):
    """The run again, from its saved config, with the most worker processes seen at once."""
    out = tmp_path_factory.mktemp("repeat")
    config = tiny_run[0] / "ingestion/model/config.yaml"
    command = psutil.Popen(
        [sys.executable, "-m", "metadelta", "run", "--out", out, "--config", config]
    )
    most = 0
    while command.poll() is None:
        with suppress(psutil.Error, IndexError):
            most = max(most, len(workers_of(command)))
            command.wait(0.1)
    return out, most


def test_the_saved_config_repeats_the_run_in_four_processes(tiny_run, repeat):
    out, workers = repeat
    assert workers == 4
    assert load_config(file=out / "ingestion/model/config.yaml").provenance["versions"]["torch"]
    assert account(out)["workers"] == account(tiny_run[0])["workers"]
    np.testing.assert_array_equal(
        np.concatenate(predictions(out), None), np.concatenate(predictions(tiny_run[0]), None)
    )


def test_a_saved_learner_is_tested_without_training_and_earlier_output_is_kept(tiny_run, tmp_path):
    (tmp_path / "scoring").mkdir()
    (tmp_path / "scoring/scores.txt").write_text("precious")
    metadelta("run", "--out", tmp_path, "--learner", tiny_run[0], "--tasks", 3)
    assert account(tmp_path)["workers"] == {}
    np.testing.assert_array_equal(
        np.concatenate(predictions(tmp_path), None), np.concatenate(predictions(tiny_run[0]), None)
    )
    assert [path.read_text() for path in tmp_path.glob("earlier_*/scoring/*")] == ["precious"]
    # Its saved config describes the learner that was tested, not the default preset.
    assert set(load_config(file=tmp_path / "ingestion/model/config.yaml").workers) >= {"vit"}


def test_compare_shows_the_paired_difference_and_the_changed_setting(tiny_run, repeat, tmp_path):
    other = tmp_path / "=other"
    for name in ("scoring/results.json", "ingestion/model/config.yaml"):
        (other / name).parent.mkdir(parents=True)
        (other / name).write_text(
            (repeat[0] / name).read_text().replace("time_budget: 200", "time_budget: 9")
        )
    printed = metadelta("compare", tiny_run[0], "=other", "--format", "csv", cwd=tmp_path).stdout
    _, row = csv.DictReader(io.StringIO(printed))
    assert [row[key] for key in ("Run", "Difference", "Paired tasks", "time_budget")] == [
        "'=other",
        "0.00",
        "9",
        "9.0",
    ]
    assert (
        "| time_budget | 200.0 | 9.0 |"
        in metadelta("compare", tiny_run[0], other, "--format", "markdown").stdout
    )


def test_own_parts_run_and_a_dying_worker_does_not_end_the_run(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    worker = {"levels": [[{"size": 16}]], "training": {"classes": 2}}
    config = {
        "workers": {
            "a": worker | {"encoder": "mine:Pixels", "adaptation": {"steps": 1, "images": 4}},
            "b": worker | {"encoder": "mine:doomed"},
        },
        "decoder": {"name": "mine:always_first", "options": {"certainty": 0.75}},
        "plan": {
            "workers": {name: {"views": [{"size": 16}], "batches": 2} for name in "ab"},
            "loaded_tasks": 9,
            "validation_images": 50,
            "validation_tasks": 4,
            "adaptation_tasks": 2,
        },
    }
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config))
    printed = metadelta(
        "run", "--out", "out", "--config", "mine.yaml", "--tasks", 3, cwd=tmp_path
    ).stdout
    assert "Worker b was lost while training: its process ended with status 9" in printed
    assert {task[0, 0] for task in predictions(tmp_path / "out")} == {0.75}
    assert account(tmp_path / "out")["adaptation"]["used"] is False
    refusal = metadelta("run", "--out", "again", "--learner", "out", cwd=tmp_path, check=False)
    assert re.search("needs the code .*'mine:always_first'", refusal.stderr)


def test_no_process_outlives_a_killed_command(tiny_config_file, tmp_path):
    arguments = ["-m", "metadelta", "run", "--out", tmp_path, "--config", tiny_config_file]
    with psutil.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as command:
        next(line for line in command.stdout if "scratch: starting" in line)
        wait_until(lambda: len(workers_of(command)) == 4)
        family = command.children(recursive=True)
        command.kill()
    assert not survivors(family)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--time-budget", 1], "time budget"),
        (["--preset", "quick"], "Unknown preset"),
        (["--learner", "nowhere"], "holds no saved learner"),
        (["nowhere"], "no data folder at nowhere"),
    ],
)
def test_bad_input_gets_one_clear_line_and_moves_no_earlier_run(tmp_path, arguments, message):
    (tmp_path / "scoring").mkdir()
    outcome = metadelta("run", "--out", tmp_path, *arguments, check=False)
    assert outcome.returncode == 1
    assert message in outcome.stderr and len(outcome.stderr.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["scoring"]
