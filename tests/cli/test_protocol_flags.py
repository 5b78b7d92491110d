"""`run --ways --shots --queries --image-size --inductive`, and `init`."""

import json
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, SAMPLE, metadelta
from typer.testing import CliRunner

from metadelta.cli.app import app
from metadelta.cli.launch import ingestion_request
from metadelta.config import load_config
from metadelta.data.protocols import PROTOCOLS, variant
from metadelta.data.tasks import Span, TaskShape
from metadelta.errors import MetaDeltaError
from metadelta.harness.scoring.results import Results
from metadelta.harness.scoring.scorer import Scoring, score

LEARNER = FIXTURES / "learner_v1"
FLAGS = ["--ways=3", "--shots=2", "--queries=4", "--image-size=32", "--tasks=2"]


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def request(**given):
    nothing = dict.fromkeys(["preset", "file", "submission", "learner", "ray"])
    return ingestion_request(SAMPLE, SAMPLE / "out", resume=False, **nothing | given)


def test_a_variant_changes_only_what_it_names():
    name = variant(variant("cross-domain", ways=9, image_size=84), ways=5, shots=None)
    assert name == "cross-domain/5-way/84-px"
    rules = PROTOCOLS[name]
    assert (rules.shape, rules.image_size) == (TaskShape(5, Span(1, 20), 20), 84)
    assert variant("aaai2021/5-shot", shots=1) == "aaai2021"


@pytest.mark.parametrize("name", ["aaai2021/1-way", "aaai2021/0-query", "aaai2021/5", "x/5-way"])
def test_a_wrong_variant_is_refused(name):
    with pytest.raises(MetaDeltaError, match="must be"):
        PROTOCOLS[name]


def test_a_learner_answers_inductively_by_its_own_decoder(tmp_path):
    manifest = json.loads((LEARNER / "learner.json").read_text())

    def with_decoder(name):
        (tmp_path / "learner.json").write_text(json.dumps(manifest | {"decoder": {"name": name}}))
        return request(learner=tmp_path, inductive=True)

    asked = with_decoder("prototypes")
    assert (asked.decoder, asked.setting) == ("prototypes", "inductive")
    assert asked.options["config"]["decoder"]["name"] == "prototypes"
    with pytest.raises(MetaDeltaError, match="If you trust it"):
        with_decoder("theirs:decoder")


def test_results_of_every_format_version_open(tmp_path):
    stated = []
    for version in (1, 2):
        shutil.copy(FIXTURES / f"results_v{version}.json", tmp_path / "results.json")
        results = Results.load(tmp_path)
        assert results.score()[0] == 0.75
        stated.append(results.conditions())
    assert stated[0] == {"Protocol": "aaai2021, 5-way 1-shot, 19 queries a class"}
    assert stated[1]["Setting"] == "inductive"


@pytest.mark.slow
def test_the_flags_reach_the_tasks_the_report_the_config_and_resuming(tmp_path):
    ours, starter = tmp_path / "ours", tmp_path / "starter"
    command = ["run", "--out", ours, "--learner", LEARNER, *FLAGS, "--inductive"]
    printed = metadelta(*command).stdout
    assert np.loadtxt(ours / "ingestion/task_1.predict").shape == (12, 3)
    assert {(task.ways, task.shots) for task in Results.load(ours / "scoring").tasks} == {(3, 2)}
    page = (ours / "scoring/detailed_results.html").read_text(encoding="utf-8")
    for fact in ("3-way 2-shot, 4 queries a class, 32 px", "self_training", "inductive"):
        assert fact in printed and fact in page
    assert "Accuracy" in printed
    saved = load_config(file=ours / "ingestion/model/config.yaml")
    assert saved.protocol == "cross-domain/3-way/2-shot/4-query/32-px" and saved.decoder.inductive
    again = score(Scoring(SAMPLE, ours / "ingestion", tmp_path / "again", "cross-domain"))
    assert again == Results.load(ours / "scoring")
    for changed in (command[:-1], [*command, "--queries=5"]):
        with pytest.raises(MetaDeltaError, match="had another"):
            invoke(*changed, "--resume")

    invoke("init", starter)
    code = (starter / "model.py").read_text()
    (starter / "model.py").write_text(code.replace("TASKS = 100", "TASKS = 20"))
    with pytest.raises(MetaDeltaError, match="not an empty folder"):
        invoke("init", starter)
    metadelta("run", "--out", tmp_path / "theirs", "--submission", starter, *FLAGS)
    assert Results.load(tmp_path / "theirs/scoring").score()[0] > 0.3  # Chance is 0.
    header, _, theirs = invoke("compare", ours, tmp_path / "theirs", "--format=csv").splitlines()
    assert header.endswith("Setting") and theirs.endswith("transductive")
