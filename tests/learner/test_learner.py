import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ROOT, SAMPLE

from metadelta.config import Adaptation, DecoderConfig, View
from metadelta.data.datasets import read_dataset
from metadelta.data.io.images import read_image
from metadelta.encoders import build_encoder
from metadelta.ensemble import Ensemble
from metadelta.errors import MetaDeltaError
from metadelta.features import Features
from metadelta.learner import Learner, Member, load_learner, save_learner
from metadelta.learner.cache import FeatureCache
from metadelta.learner.embedder import local_engine
from metadelta.submission.interface_2022 import MyLearner

DIGITS = read_dataset(SAMPLE / "DIGITS")
IMAGES = torch.from_numpy(np.stack([read_image(file, 32) for file in DIGITS.files]))
SAVED = ROOT / "tests/fixtures/learner_v1"


def answer(learner, classes, first=0):
    support = np.concatenate([DIGITS.rows_by_class[c][first : first + 2] for c in classes])
    query = np.concatenate([DIGITS.rows_by_class[c][first + 2 : first + 9] for c in classes])
    labels = torch.arange(len(classes)).repeat_interleave(2)
    return learner.fit(IMAGES[support] / 255, labels).predict(IMAGES[query] / 255, balanced=True)


@pytest.fixture
def new_learner(tiny_config):
    def build(ensemble="fusion", steps=0):
        members = {
            name: Member(
                replace(worker, adaptation=Adaptation(steps, images=8)),
                build_encoder(worker),
                (View(32),),
                adapts=steps > 0 and name == "resnet",
            )
            for name, worker in tiny_config.workers.items()
        }
        shares = dict.fromkeys(members, 1.0)
        return Learner(members, Ensemble(ensemble, shares, (1.0,) * 8), DecoderConfig())

    return build


@pytest.mark.parametrize("steps", [0, 2], ids=["frozen", "adapting"])
def test_a_task_gets_the_same_answer_first_or_after_others(new_learner, steps):
    alone, busy = answer(new_learner(steps=steps), [0, 1, 2]), new_learner(steps=steps)
    answer(busy, [2, 5], first=3)
    answer(busy, [4, 1, 0, 3], first=5)
    np.testing.assert_allclose(answer(busy, [0, 1, 2]), alone, atol=1e-4)
    assert (alone.argmax(1) == np.arange(3).repeat(7)).mean() > 0.8


def test_each_distinct_image_is_embedded_once(new_learner):
    learner = new_learner()
    answer(learner, [0, 1])
    answer(learner, [1, 0, 2], first=1)
    assert set(learner.embedder.images_embedded.values()) == {18 + 1 + 1 + 9}


def test_the_cache_forgets_the_least_recently_used():
    embedded = []

    def embed(images):
        embedded.extend(images.flatten().tolist())
        return Features.of(images.float())

    cache = FeatureCache(max_bytes=3 * 4)
    for numbers in ([1, 2, 2, 3], [1, 4], [1, 3, 2], [5, 6, 7, 8, 9]):
        features = cache.features(
            torch.tensor(numbers)[:, None], [bytes([n]) for n in numbers], embed
        )
        assert features.flat().flatten().tolist() == numbers
        assert len(cache) == 3
    assert embedded == [1, 2, 3, 4, 2, 5, 6, 7, 8, 9]


def test_images_are_shared_among_the_devices(new_learner):
    learner, shares = new_learner(), [0, 0]
    engine = local_engine("cpu", "float32")

    def device(index):
        def embed(name, member, images):
            shares[index] += len(images)
            return engine(name, member, images)

        return embed

    alone = answer(learner.on(precision="float32"), [0, 1, 2, 3])
    np.testing.assert_allclose(
        answer(learner.on(engines=[device(0), device(1)]), [0, 1, 2, 3]), alone, atol=1e-4
    )
    assert shares == [4 * (8 + 14), 4 * 14]


@pytest.mark.parametrize("ensemble", ["fusion", "vote", "stacker"])
def test_a_saved_learner_answers_as_before(new_learner, ensemble, tmp_path):
    learner = new_learner(ensemble)
    scratch = learner.members["scratch"]
    learner = learner.with_members({"scratch": replace(scratch, whitening=(torch.eye(256)[:100],))})
    save_learner(learner, tmp_path)
    np.testing.assert_array_equal(
        answer(load_learner(tmp_path), [3, 4, 5]), answer(learner, [3, 4, 5])
    )


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_version_still_gives_its_answers(version):
    folder = SAVED.with_name(f"learner_v{version}")
    learner = load_learner(folder).on(["cpu"], "float32")
    np.testing.assert_allclose(
        answer(learner, [0, 1, 2]), np.loadtxt(folder / "answer.txt"), atol=2e-3
    )


def test_a_learner_is_read_once_however_often_it_is_loaded(tmp_path):
    folder = shutil.copytree(SAVED, tmp_path / "model")
    first, second = MyLearner(), MyLearner()
    first.load(folder)
    (folder / "resnet.safetensors").unlink()
    second.load(folder)
    assert second.tester is first.tester


def test_damaged_newer_and_code_naming_learners_are_refused(tmp_path):
    folder = shutil.copytree(SAVED, tmp_path / "model")
    manifest = json.loads((folder / "learner.json").read_text())
    for change, message in [
        ({"format_version": 99}, "Upgrade MetaDelta"),
        ({"decoder": {"name": "this:s"}}, "needs the code 'this:s'"),
    ]:
        (folder / "learner.json").write_text(json.dumps(manifest | change))
        with pytest.raises(MetaDeltaError, match=message):
            load_learner(folder)
    (folder / "learner.json").write_text(json.dumps(manifest))
    weights = folder / "resnet.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(MetaDeltaError, match=r"resnet\.safetensors is missing, cut short"):
        load_learner(folder)
