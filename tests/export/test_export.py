"""Exporting a model, and predicting from the file. Each export takes seconds, so they are few."""

import csv
import io
import json
import os
import shutil
import socket
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import typer
from helpers import ROOT, SAMPLE, TEST, TRAIN, blobs, python
from typer.testing import CliRunner

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.cli.export import export
from metadelta.cli.predict import predict
from metadelta.config import DecoderConfig, Training, View, WorkerConfig
from metadelta.data.io.array_chunks import read_arrays
from metadelta.encoders import build_encoder
from metadelta.export import graph, writing
from metadelta.export.quantising import quantised
from metadelta.export.running import checksum_entry, load_exported
from metadelta.export.writing import export_model
from metadelta.learner import Learner, Member
from metadelta.learner.storage import save_learner
from metadelta.training.whitening import fit_whitening

pytestmark = pytest.mark.slow

NAMES = dict(zip(sorted(set(TRAIN[1])), ["007", "=Größe", 'a"b', "d", "e", "f"], strict=True))
IMAGES = [*TEST[0][::3], *sorted((SAMPLE / "POLYGONS/images").iterdir())[:8]]
LABELS = np.arange(4).repeat(10)
VERSION_1 = Path(__file__).with_name("vectors_v1.onnx")
LEAST_SQUARES = """
import torch

def decode(support, labels, query, balanced):
    rows, targets = support.flat(), torch.nn.functional.one_hot(labels).float()
    weights = torch.linalg.solve(rows.T @ rows + torch.eye(rows.shape[1]), rows.T @ targets)
    return (query.flat() @ weights).softmax(1)
"""

app = typer.Typer()
app.command()(export)
app.command()(predict)


def command(*arguments):
    outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome.stdout


@contextmanager
def no_connections():
    """Attempts are counted, since a library may swallow the error."""
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise OSError

    with pytest.MonkeyPatch.context() as patch:
        for name in ("connect", "connect_ex", "sendto"):
            patch.setattr(socket.socket, name, refuse)
        patch.setattr(socket, "getaddrinfo", refuse)
        yield
    assert attempts == []


def learner_of_every_part():
    """A transformer with a tuned tail, whitening and two views, beside two small networks."""
    torch.manual_seed(0)
    blocks = {"final": 1, "token.2": 1, "spread.1": 1, "centre.1": 1, "grid.2": 1}
    members = {}
    for config, views in [
        (WorkerConfig("test_vit", pretrained=False, blocks=blocks), (View(48, flip=True),)),
        (WorkerConfig("conv4", pretrained=False, cascade_stage=2), (View(20), View(44))),
        (WorkerConfig("strokes", weight=3, cascade_stage=1), (View(32),)),
    ]:
        members[config.encoder] = Member(config, build_encoder(config), views)
    tuned = members["test_vit"].with_tail(Training(stages=1, tuned_weight=1))
    with torch.no_grad():
        for parameter in tuned.encoder.tail.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        features = tuned.encoder.features(torch.rand(12, 3, 32, 32), tuned.views)
    members["test_vit"] = replace(tuned, whitening=fit_whitening(features, torch.arange(12) % 3))
    return Learner.fused(members, DecoderConfig())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds `model`, `model.onnx` and `int8.onnx`. The two exports share one trace."""
    folder = tmp_path_factory.mktemp("export")
    save_learner(learner_of_every_part(), folder / "learner")
    classifier = FewShotClassifier(learner=folder / "learner")
    model = classifier.fit(TRAIN[0], [NAMES[label] for label in TRAIN[1]]).model_
    classifier.model_ = replace(model, learner=model.learner.on(["cpu"], "float32"))
    classifier.save(folder / "model")
    trace_model, traced = graph.trace_model, []

    def trace_once(*arguments):
        traced[:] = traced or [trace_model(*arguments)]
        return traced[0]

    with no_connections(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "trace_model", trace_once)
        command("export", folder / "model", "--out", folder / "model.onnx")
        command("export", folder / "model", "--out", folder / "int8.onnx", "--int8")
    return folder


@pytest.fixture
def here(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))


@pytest.fixture
def vector_model():
    return FewShotClassifier().fit(blobs(LABELS, 0), LABELS).model_


def test_the_runtime_alone_gives_the_models_answers_for_any_batch(folder):
    import onnxruntime  # The export has switched its usage reports off.

    model = FewShotClassifier.load(folder / "model")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == model.classes_.tolist()
    side = int(metadata["side"])
    assert session.get_inputs()[0].shape == ["batch", side, side, 3]
    images = next(read_arrays(IMAGES, (3, side, side))).transpose(0, 2, 3, 1)
    probabilities, scores = session.run(["probabilities", "unknown_score"], {"images": images})
    np.testing.assert_allclose(probabilities, model.predict_proba(IMAGES), atol=1e-4)
    np.testing.assert_allclose(scores, 1 - model.score_samples(IMAGES), atol=1e-4)
    unknown = scores > float(metadata["unknown_above"])
    assert 0 < unknown.sum() < len(IMAGES)
    assert unknown.tolist() == (model.predict(IMAGES, unknown="?") == "?").tolist()
    assert (session.run(None, {"images": images[5:6]})[0] == probabilities[5]).all()


def test_the_file_stops_at_the_same_stage_as_the_model(folder):
    model = FewShotClassifier.load(folder / "model")
    model.predict(IMAGES)
    counts = model.model_.learner.embedder.images_embedded
    assert counts["strokes"] > counts["conv4"] > counts["test_vit"] > 0  # IMAGES try every branch.
    graph, kinds = onnx.load(folder / "model.onnx").graph.node[0].attribute[0].g, []
    while graph:
        kinds.append({node.op_type for node in graph.node})
        choice = graph.node[-1]
        graph = choice.op_type == "If" and onnx.helper.get_node_attr_value(choice, "else_branch")
    assert ["LayerNormalization" in stage for stage in kinds] == [False, False, True]


def test_int8_is_smaller_and_close_and_answers_each_image_on_its_own(folder):
    files = folder / "int8.onnx", folder / "model.onnx"
    encoder = FewShotClassifier.load(folder / "model").model_.learner.members["test_vit"].encoder
    weights = sum(m.weight.numel() for m in encoder.modules() if isinstance(m, torch.nn.Linear))
    # Each weight saves three bytes, less its share of the scales and the extra nodes.
    assert files[1].stat().st_size - files[0].stat().st_size > 2 * weights
    small, exact = map(load_exported, files)
    pixels = next(read_arrays(IMAGES, small.input_shape))
    found = small.answer(pixels).probabilities
    assert 0 < np.abs(found - exact.answer(pixels).probabilities).max() < 0.05
    assert (small.answer(pixels[5:6]).probabilities == found[5]).all()


def test_int8_is_refused_where_it_would_change_nothing():
    with pytest.raises(MetaDeltaError, match="this model has none"):
        quantised(onnx.load(VERSION_1))


@pytest.mark.parametrize("name", ["model.onnx", "int8.onnx"])
def test_the_file_holds_no_path_or_source(folder, name):
    content = (folder / name).read_bytes()
    leaks = [ROOT, folder, sys.prefix, "site-packages", 'File "', "pkg.torch", TRAIN[0][0].name]
    assert [leak for leak in leaks if os.fsencode(leak) in content] == []


def test_predict_gives_the_same_csv_and_sorting_and_opens_no_connection(here):
    Path("broken.jpg").write_text("no image")
    tables, placed = [], []
    for file in ("model", "model.onnx"):
        flags = ["--top", 2, "--unknown", "--sort-into", f"{file}_sorted", "--out", f"{file}.csv"]
        with no_connections(), pytest.raises(MetaDeltaError, match="1 images could not be read"):
            command("predict", file, *IMAGES, "broken.jpg", *flags)
        tables.append(list(csv.reader(io.StringIO(Path(f"{file}.csv").read_text("utf-8")))))
        placed.append({(p.parent.name, p.name) for p in Path(f"{file}_sorted").glob("*/*")})
    assert placed[0] == placed[1] and len(placed[0]) == len(IMAGES)
    ours, theirs = map(np.array, tables)
    assert (ours[:, [0, 1, 3]] == theirs[:, [0, 1, 3]]).all()
    assert ours[1:-1, 4:].astype(float) == pytest.approx(theirs[1:-1, 4:].astype(float), abs=2e-4)


def test_predict_imports_no_torch_and_stops_usage_reports_before_the_runtime_starts(folder):
    program = """if True:
        import os, sys
        def watch(event, arguments):
            if event == "import" and arguments[0] == "onnxruntime":
                print("reports off:", os.environ["ORT_DISABLE_TELEMETRY"])
        sys.addaudithook(watch)
        from metadelta.cli.app import app
        app(sys.argv[1:], standalone_mode=False)
        print({"torch", "sklearn", "scipy", "onnx"} & set(sys.modules))
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    printed = python("-c", program, "predict", folder / "model.onnx", IMAGES[0], env=env).stdout
    reports, _, answer, heavy = printed.splitlines()
    assert (reports, answer.split(",")[1], heavy) == ("reports off: 1", "007", "set()")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict model.onnx a.png --gallery a.html", "--gallery shows the examples"),
        ("predict model.onnx a.png --trust a:b", "--trust has no effect"),
        ("predict model.onnx a.png --device cuda", "runs on the CPU"),
        ("export model.onnx --out b.onnx", "exported already"),
        ("export model --out model.onnx", "model.onnx exists"),
        ("export model --out model --overwrite", "is the model"),
    ],
)
def test_what_cannot_work_is_refused(here, arguments, message):
    with pytest.raises(MetaDeltaError, match=message):
        command(*arguments.split())


@pytest.mark.parametrize("damage", ["cut", "one bit", "newer"])
def test_a_damaged_or_newer_file_is_refused(tmp_path, damage):
    content = bytearray(VERSION_1.read_bytes())
    if damage == "newer":
        content = content[: -len(checksum_entry(b""))]
        content = content.replace(b"format_version\x12\x011", b"format_version\x12\x019")
        content += checksum_entry(content)
    elif damage == "cut":
        del content[-100:]
    else:
        content[len(content) // 2] ^= 1
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(MetaDeltaError, match="version 9" if damage == "newer" else "is damaged"):
        command("predict", tmp_path / "file", IMAGES[0])


def test_format_version_1_gives_its_answers():
    exported = load_exported(VERSION_1)
    answers = exported.answer(blobs(LABELS, 1, noise=0.3).astype(np.float32))
    assert (exported.classes[answers.probabilities.argmax(1)] == LABELS).all()


@pytest.mark.parametrize("arguments", ["export model --out b.onnx", "predict model.onnx {}"])
def test_a_missing_extra_is_named(here, monkeypatch, arguments):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(MetaDeltaError, match=r"need onnxruntime.*metadelta\[onnx\]"):
        command(*(word.format(IMAGES[0]) for word in arguments.split()))


def test_a_model_of_vectors_exports(vector_model, tmp_path):
    export_model(vector_model, tmp_path / "file")
    vectors = blobs(LABELS, 1, noise=2).astype(np.float32)
    found = load_exported(tmp_path / "file").answer(vectors)
    wanted = vector_model.answer(torch.from_numpy(vectors))
    np.testing.assert_allclose(found.probabilities, wanted.probabilities, atol=1e-5)
    assert (found.unknown == wanted.unknown).all()


def test_a_users_decoder_exports_though_it_solves_equations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("least_squares.py").write_text(LEAST_SQUARES)
    Path("config.yaml").write_text("extends: vectors\ndecoder: {name: 'least_squares:decode'}")
    model = FewShotClassifier(config="config.yaml").fit(blobs(LABELS, 0), LABELS)
    model.save("model")
    command("export", "model", "--out", "model.onnx", "--trust", "least_squares:decode")
    vectors = blobs(LABELS, 1).astype(np.float32)
    found = load_exported(Path("model.onnx")).answer(vectors).probabilities
    np.testing.assert_allclose(found, model.predict_proba(vectors), atol=1e-4)


def test_a_file_that_answers_otherwise_never_appears(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "trace_model", lambda *_: None)
    monkeypatch.setattr(graph, "serialised", lambda *_: VERSION_1.read_bytes())
    other = FewShotClassifier().fit(blobs(LABELS, 0), 3 - LABELS).model_
    with pytest.raises(MetaDeltaError, match="answers would differ"):
        export_model(other, tmp_path / "file")
    assert list(tmp_path.iterdir()) == []


def test_code_that_branches_on_its_input_is_refused(vector_model, tmp_path):
    (member,) = vector_model.learner.members.values()
    member.encoder.network.register_forward_hook(lambda _, __, x: x if x.max() < 99 else -x)
    with pytest.raises(MetaDeltaError, match="cannot be exported: its code branches"):
        export_model(vector_model, tmp_path / "file")
    assert list(tmp_path.iterdir()) == []


def test_a_model_too_large_for_one_file_is_refused(vector_model, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MAX_WEIGHT_BYTES", 1000)
    with pytest.raises(MetaDeltaError, match="smaller encoders"):
        export_model(vector_model, tmp_path / "file")
