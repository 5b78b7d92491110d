import ast
import os
import shlex
import shutil
import sys
import zipfile

import numpy as np
import pytest
import yaml
from helpers import ROOT, SAMPLE, metadelta, python

from metadelta.config import Config, DecoderConfig, WorkerConfig
from metadelta.data.run_context import TestSize
from metadelta.packaging.bundle import pack_submission

# The six that a host must have, then what torchvision and timm themselves require.
ALLOWED = {"torch", "torchvision", "timm", "numpy", "psutil", "yaml", "PIL", "safetensors"}

# A harness with nothing but the official contract: no context, and no installed MetaDelta.
BARE_HARNESS = """
import sys, types
import numpy as np, torch
sys.modules["metadelta"] = None
sys.path.insert(1, sys.argv[1])
from model import MyLearner, MyMetaLearner

def images(labels):
    return torch.rand(len(labels), 3, 32, 32) * 0.1 + torch.eye(3)[labels][..., None, None] * 0.9

def tasks(count):
    labels = torch.arange(3).repeat(6)
    for n in range(count):
        part = images(labels), labels, labels
        yield types.SimpleNamespace(dataset=str(n % 2), support_set=part, query_set=part)

torch.manual_seed(0)
logged = []
logger = types.SimpleNamespace(logs_dir="logs", log=lambda *entry: logged.append(entry[3]))
MyMetaLearner(3, 3, logger).meta_fit(tasks, None).save("model")
learner, labels = MyLearner(), torch.arange(3)
learner.load("model")
answer = learner.fit((images(labels), labels, labels, 3, 1)).predict(images(labels.repeat(2)))
print(answer.argmax(1).tolist(), sorted(set(logged)))
"""


@pytest.fixture(scope="module")
def unzipped(tiny_run, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("bundle"), tiny_run[0] / "ingestion/model/config.yaml"
    metadelta(
        "bundle", "--out", folder / "entry.zip", "--config", config, "--like", SAMPLE, "--no-check"
    )
    shutil.unpack_archive(folder / "entry.zip", folder / "entry")
    return folder / "entry"


@pytest.mark.slow
def test_a_bundle_runs_on_the_bare_contract(unzipped, tmp_path):
    assert {"model.py", "metadata", "config.json"} <= {path.name for path in unzipped.iterdir()}
    assert "tiny" not in (unzipped / "metadelta.yaml").read_text()  # No path of the packer's.
    printed = python("-c", BARE_HARNESS, unzipped, cwd=tmp_path).stdout
    assert printed.strip() == "[0, 1, 2, 0, 1, 2] [False, True]"


@pytest.mark.slow
def test_a_bundle_imports_only_what_a_host_has(unzipped):
    imported = set()
    for file in unzipped.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    outside = {name.split(".")[0] for name in imported} - sys.stdlib_module_names
    assert {"torch", "_bundled_metadelta"} <= outside <= ALLOWED | {"_bundled_metadelta"}


@pytest.mark.slow
def test_an_old_host_is_told_what_it_needs(unzipped):
    program = "import psutil; psutil.__version__ = '1.9.3'; import model"
    printed = python("-B", "-c", program, cwd=unzipped, check=False).stdout
    assert printed.startswith("This submission needs psutil 5.9") and "(found 1.9.3)" in printed


@pytest.mark.slow
def test_a_2021_bundle_passes_its_check_and_is_not_overwritten(tiny_config_file, tmp_path):
    arguments = [
        "bundle",
        "--out",
        tmp_path / "entry.zip",
        "--config",
        tiny_config_file,
        "--protocol",
        "aaai2021",
    ]
    printed = metadelta(*arguments).stdout
    assert float(printed.split()[-1].rstrip(".")) > 35  # Chance is 20.
    with zipfile.ZipFile(tmp_path / "entry.zip") as archive:
        assert b"[28, 5, 5, 15]" in archive.read("config.gin")
    assert "exists" in metadelta(*arguments, check=False).stderr


def test_a_plug_in_is_packed_with_what_it_imports_from_beside_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "packed.py").write_text("import numpy\nfrom packed_helper import decode")
    (tmp_path / "packed_helper.py").write_text("def decode(support, labels, query, balanced): ...")
    (tmp_path / "unrelated.py").touch()
    config = Config({"a": WorkerConfig("conv4")}, decoder=DecoderConfig("packed:decode"))
    with zipfile.ZipFile(tmp_path / "entry.zip", "w") as archive:
        pack_submission(archive, config, TestSize(1, 1, 1))
    modules = {name for name in archive.namelist() if name.endswith(".py") and "/" not in name}
    assert modules == {"model.py", "packed.py", "packed_helper.py"}


def test_with_no_data_to_see_no_image_is_taken_to_repeat():
    assert TestSize.expected("aaai2021", None, None, None) == TestSize(600, 60_000, 100)
    assert TestSize.expected("cross-domain", 10, 3, 500).distinct_images == 500


@pytest.mark.slow
def test_a_competition_runs_as_codabench_lays_it_out(tmp_path):
    metadelta(
        "competition",
        SAMPLE,
        "--out",
        tmp_path / "c.zip",
        "--docker-image",
        "me/image",
        "--tasks",
        5,
    )
    shutil.unpack_archive(tmp_path / "c.zip", tmp_path)
    description = yaml.safe_load((tmp_path / "competition.yaml").read_text())
    for file in (description["image"], description["terms"], description["pages"][0]["file"]):
        assert (tmp_path / file).stat().st_size
    assert not list(tmp_path.glob("reference_data/*/images"))

    def run(program, **places):
        folder = tmp_path / description["tasks"][0][program]
        command = yaml.safe_load((folder / "metadata").read_text())["command"]
        for name, path in places.items():
            path.mkdir(parents=True, exist_ok=True)
            command = command.replace(f"${name}", shlex.quote(os.fspath(path)))
        python(*shlex.split(command)[1:], cwd=folder)

    submission = ROOT / "tests/fixtures/brightness"
    run(
        "ingestion_program",
        input=tmp_path / "input_data",
        output=tmp_path / "input/res",
        submission_program=submission,
    )
    (tmp_path / "reference_data").rename(tmp_path / "input/ref")
    run("scoring_program", input=tmp_path / "input", output=tmp_path / "output")
    ours, official = (
        np.loadtxt(path, str, max_rows=1)
        for path in (tmp_path / "output/scores.txt", ROOT / "tests/fixtures/official_scores.txt")
    )
    assert ours[0] == description["leaderboards"][0]["columns"][0]["key"] + ":"
    assert float(ours[1]) == pytest.approx(float(official[1]))
