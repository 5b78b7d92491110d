from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from metadelta.budget.costs import Workload
from metadelta.budget.deadline_guard import DeadlineGuard
from metadelta.config import DecoderConfig, View, WorkerConfig
from metadelta.ensemble import Ensemble
from metadelta.learner import Learner, Member


@pytest.mark.parametrize(
    ("slowness", "sizes", "hurries"),
    [
        (1, {"cheap": 16, "dear": 32}, False),
        (1.6, {"cheap": 16, "dear": 16}, False),
        (3, {"cheap": 16}, False),
        (8, {"cheap": 16}, True),
        (20, {"cheap": 16, "dear": 16}, True),  # Time is up before an encoder can go.
    ],
)
def test_no_more_is_given_up_than_the_budget_needs(slowness, sizes, hurries):
    """100 tasks of 10 new images are planned to take 110 s of 125. The first is slow to start."""
    clock, levels = SimpleNamespace(left=125.0), ((View(16),), (View(32),))
    embedder = SimpleNamespace(
        images_embedded=Counter(), seconds=Counter(), has_overflowed=lambda _: False
    )
    members = {
        name: Member(WorkerConfig(name, levels=levels), None, views, whitening=(torch.eye(2),))
        for name, views in zip(["cheap", "dear"], levels, strict=True)
    }
    first = Learner(members, Ensemble("fusion", {"cheap": 1, "dear": 1}), DecoderConfig(), embedder)
    timer, hurried = SimpleNamespace(left=lambda: clock.left), False
    guard = DeadlineGuard(first, Workload(1000, 16, tasks=100), timer, note=lambda _: None)
    clock.left -= 5
    for task in range(100):
        clock.left -= 0.1
        hurried |= (hurry := guard.must_hurry())
        for name, member in [] if hurry else guard.learner.members.items():
            seconds = {"cheap": 0.1, "dear": 0.45}[name] * member.views[0].size / 16
            seconds *= slowness if task >= 50 else 1
            embedder.images_embedded[name] += 10
            embedder.seconds[name] += seconds
            clock.left -= seconds
        guard.task_done(hurry)
    assert clock.left > 0 and hurried == hurries
    assert {name: m.views[0].size for name, m in guard.learner.members.items()} == sizes
    assert first.members == members
    for name, member in guard.learner.members.items():
        assert bool(member.whitening) == (member.views == members[name].views)
