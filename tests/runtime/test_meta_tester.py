import time

import numpy as np
import pytest
import torch

from metadelta.budget.deadline_guard import DeadlineGuard
from metadelta.budget.timer import Timer
from metadelta.config import Adaptation, DecoderConfig, View, WorkerConfig
from metadelta.data.run_context import RunContext, TestSize
from metadelta.encoders import Encoder
from metadelta.learner import Learner, Member
from metadelta.runtime.meta_tester import MetaTester
from metadelta.runtime.run_log import RunLog

LABELS = torch.arange(3).repeat(2)
IMAGES = torch.eye(3)[LABELS][..., None, None].expand(-1, -1, 16, 16)
# pytest-timeout's own alarm would keep the tester from setting one.
pytestmark = pytest.mark.timeout(60, method="thread")


class Hangs(torch.nn.Flatten):
    def forward(self, images):
        time.sleep(3600)


class BreaksInTraining(torch.nn.GroupNorm):
    def forward(self, images):
        assert not torch.is_grad_enabled()
        return super().forward(images)


def answer(members, monkeypatch):
    monkeypatch.setattr(DeadlineGuard, "hang_seconds", lambda *_: 3)
    context = RunContext(None, TestSize(1, 6, 6), "cross-domain", 16, True, 0)
    learner = Learner.fused(members, DecoderConfig())
    return MetaTester(learner, context, Timer.of(100), RunLog()).answer(IMAGES, LABELS, IMAGES)


def member(network, adapts=False):
    worker = WorkerConfig("mine:network", adaptation=Adaptation(steps=1))
    return Member(worker, Encoder(network, {"final": 1}), (View(16),), adapts=adapts)


@pytest.mark.parametrize(
    "faulty",
    [member(Hangs()), member(BreaksInTraining(1, 3), adapts=True)],
    ids=["hangs", "raises while adapting"],
)
def test_a_task_is_answered_without_a_faulty_encoder(faulty, monkeypatch, capsys):
    sound = {"sound": member(torch.nn.Flatten())}
    with_fault = answer(sound | {"faulty": faulty}, monkeypatch)
    np.testing.assert_array_equal(with_fault, answer(sound, monkeypatch))
    assert "goes on without faulty" in capsys.readouterr().err


def test_a_lone_encoder_that_hangs_costs_only_accuracy(monkeypatch):
    assert answer({"faulty": member(Hangs())}, monkeypatch).argmax(1).tolist() == LABELS.tolist()


def test_an_inductive_run_stays_inductive_when_it_must_hurry(monkeypatch):
    monkeypatch.setattr(DeadlineGuard, "must_hurry", lambda _: True)
    context = RunContext(None, TestSize(2, 6, 6), "cross-domain", 16, True, 0)
    learner = Learner.fused({"a": member(torch.nn.Flatten())}, DecoderConfig(inductive=True))
    tester = MetaTester(learner, context, Timer.of(100), RunLog())
    query = torch.rand(6, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    among_all, among_few = (tester.answer(IMAGES, LABELS, part) for part in (query, query[:2]))
    np.testing.assert_allclose(among_all[:2], among_few, atol=1e-5)
