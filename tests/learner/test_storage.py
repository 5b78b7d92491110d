"""Saved tensors and learners: damage is refused, and no code runs without being trusted."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.encoders.weights import load_metadata, load_weights, save_weights
from metadelta.learner import load_learner, save_learner
from metadelta.learner.storage import require_trusted

FIXTURES = Path(__file__).parents[1] / "fixtures"
TENSORS = {
    "matrix": torch.arange(12.0).view(3, 4).T,
    "half": torch.ones(3, dtype=torch.bfloat16),
    "scalar": torch.tensor(7),
    "mask": torch.tensor([True, False]),
    "empty": torch.empty(0, 3),
    "column": torch.ones(1, 5)[:, 0],
}


@pytest.fixture
def old(tmp_path):
    """A learner without checksums."""
    return shutil.copytree(FIXTURES / "learner_v1", tmp_path / "old")


@pytest.fixture
def new(old, tmp_path):
    save_learner(load_learner(old), tmp_path / "new")
    return tmp_path / "new"


def edit(folder, change):
    manifest = json.loads((folder / "learner.json").read_text())
    change(manifest)
    (folder / "learner.json").write_text(json.dumps(manifest))


def zero(path, start, end):
    content = bytearray(path.read_bytes())
    first, last = int(start * len(content)), int(end * len(content))
    content[first:last] = bytes(last - first)
    path.write_bytes(content)


def test_any_changed_byte_is_refused(tmp_path):
    path = tmp_path / "weights"
    save_weights(TENSORS, path, {"batches": "12"})
    sound = path.read_bytes()
    torch.testing.assert_close(load_weights(path), TENSORS)
    assert load_metadata(path) == {"batches": "12"}
    for position in range(len(sound)):
        path.write_bytes(sound[:position] + bytes([sound[position] ^ 1]) + sound[position + 1 :])
        with pytest.raises(MetaDeltaError, match="damaged"):
            load_weights(path)
    path.write_bytes(sound.replace(b'"12"', b'"13"'))
    with pytest.raises(MetaDeltaError, match="damaged"):
        load_metadata(path)


def test_loaded_tensors_outlive_their_file(tmp_path):
    save_weights({"ones": torch.ones(10_000)}, tmp_path / "weights")
    loaded = load_weights(tmp_path / "weights")
    zero(tmp_path / "weights", 0, 1)
    assert loaded["ones"].sum() == 10_000


@pytest.mark.parametrize("part", [(0.5, 1), (0.3, 0.7), (0.7, 1)])
def test_a_zeroed_file_without_checksums_is_refused(old, tmp_path, part):
    model = shutil.copy(FIXTURES / "classifier_v1.model", tmp_path / "model")
    for path in (model, old / "resnet.safetensors"):
        zero(path, *part)
    with pytest.raises(MetaDeltaError, match="model is damaged"):
        FewShotClassifier.load(model)
    with pytest.raises(MetaDeltaError, match=r"resnet\.safetensors is damaged"):
        load_learner(old)


def test_sound_zeros_without_checksums_still_load(tmp_path):
    sparse = {"features": torch.cat([torch.zeros(90, 50), torch.ones(10, 50)])}
    zero_initialised = {"adapter": torch.zeros(10, 50), "layer": torch.ones(90, 50)}
    for tensors in (sparse, zero_initialised):
        save_file(tensors, tmp_path / "weights")
        torch.testing.assert_close(load_weights(tmp_path / "weights"), tensors)


def test_a_changed_manifest_is_refused_and_a_reformatted_one_is_not(new):
    edit(new, lambda manifest: None)
    assert load_learner(new).members["resnet"].views[0].size == 32
    edit(new, lambda manifest: manifest["members"]["resnet"]["views"][0].update(size=33))
    with pytest.raises(MetaDeltaError, match=r"learner\.json is damaged"):
        load_learner(new)


def test_a_member_file_of_another_learner_is_refused(old, new, tmp_path):
    learner = load_learner(new)
    changed = replace(learner.members["resnet"], whitening=())
    save_learner(learner.with_members({"resnet": changed}), tmp_path / "other")
    for source, folder in [(tmp_path / "other", new), (old, new), (tmp_path / "other", old)]:
        shutil.copy(source / "resnet.safetensors", folder)
        with pytest.raises(MetaDeltaError, match="was not saved with"):
            load_learner(folder)


@pytest.mark.parametrize("part", ["training", "adaptation"])
def test_an_objective_needs_trust(old, part):
    edit(old, lambda m: m["members"]["resnet"]["config"][part].update(objective="tabnanny:check"))
    with pytest.raises(MetaDeltaError, match="needs the code 'tabnanny:check'"):
        load_learner(old)
    assert "tabnanny" not in sys.modules
    config = load_learner(old, ["tabnanny:check"]).members["resnet"].config
    assert getattr(config, part).objective == "tabnanny:check"


@given(st.lists(st.sampled_from(["future", "options", "name", None]), max_size=5))
def test_code_is_found_in_any_setting(nesting):
    settings = "my-module:name"
    for key in nesting:
        settings = {key: settings} if key else [1, settings]
    with pytest.raises(MetaDeltaError, match="needs the code"):
        require_trusted(settings, Path("file"), ["other:name"])


def test_a_path_or_a_trusted_decoders_option_may_hold_a_colon(old):
    edit(old, lambda m: m["members"]["resnet"]["config"].update(weights=r"C:\weights"))
    assert load_learner(old).members["resnet"].config.weights == r"C:\weights"
    decoder = {"name": "mine:decode", "options": {"device": "cuda:0"}}
    with pytest.raises(MetaDeltaError, match=r"needs the code 'mine:decode'\. "):
        require_trusted(decoder, Path("file"), [])


@pytest.mark.parametrize("name", ["../resnet", "/resnet", r"..\resnet", ""])
def test_a_members_name_cannot_lead_outside_the_folder(old, name):
    shutil.copy(old / "resnet.safetensors", old.parent)
    edit(old, lambda m: m.update(members={name: m["members"]["resnet"]}))
    edit(old, lambda m: m["ensemble"].update(shares={name: 1.0}))
    with pytest.raises(MetaDeltaError, match="the member name"):
        load_learner(old)
