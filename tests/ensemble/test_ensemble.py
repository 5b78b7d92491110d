import numpy as np
import pytest
import torch

from metadelta.data.datasets import group_rows
from metadelta.data.tasks import Span, TaskShape, draw_task
from metadelta.decoders.kernel import ridge
from metadelta.ensemble import (
    Ensemble,
    Form,
    choose_ensemble,
    choose_form,
    is_clear_gain,
    predict_tasks,
    soft_accuracies,
    task_accuracies,
)
from metadelta.ensemble.stacker import fit_stacker, stack
from metadelta.features import Features

LABELS = np.repeat(np.arange(12), 20)
ALL = ["fusion", "weighted_fusion", "stacker", "vote", "best"]


def tasks(count, datasets=1):
    random, shape = np.random.RandomState(0), TaskShape(Span(2, 8), Span(1, 3), 10)
    return [draw_task(random, group_rows(LABELS), shape, n % datasets) for n in range(count)]


def features(noise, seed):
    random = torch.Generator().manual_seed(seed)
    centres = torch.randn(12, 24, generator=random)
    return Features.of(centres[LABELS] + noise * torch.randn(240, 24, generator=random))


def test_a_vote_goes_to_the_majority_and_ties_to_the_more_confident():
    vote = Ensemble("vote", {})
    assert vote.combine(torch.tensor([[[0.51, 0.49]], [[0.51, 0.49]], [[0, 1.0]]])).argmax() == 0
    tie = vote.combine(torch.tensor([[[0.6, 0.4]], [[0.1, 0.9]]]))
    assert tie[0].tolist() == pytest.approx([1.35 / 3, 1.65 / 3])


def test_the_stacker_learns_whom_to_trust_for_any_number_of_ways():
    random = torch.Generator().manual_seed(0)

    def task(ways):
        truth = torch.randint(ways, (50,), generator=random)
        timid, *loud = torch.eye(ways)[truth], *(9 * torch.randn(2, 50, ways, generator=random))
        return torch.stack([timid, *loud]).softmax(2), truth

    coefficients = fit_stacker(*zip(*map(task, (2, 3, 5)), strict=True))
    answers, truth = task(11)
    assert stack(answers, coefficients).argmax(1).equal(truth)


def test_fusion_stands_among_equals():
    workers = {name: features(1.5, seed) for seed, name in enumerate("abc")}
    chosen, scores = choose_ensemble(
        ALL, dict.fromkeys("abc", 1.0), workers, ridge, tasks(60), True
    )
    assert chosen.name == "fusion"
    assert scores["fusion"] > scores["best"] + 0.05


def test_fusion_falls_to_a_clearly_better_outsider():
    workers = {"a": features(4, 0), "b": features(4, 1), "expert": features(0.3, 2)}
    chosen, _ = choose_ensemble(ALL, {"a": 1.0, "b": 1.0}, workers, ridge, tasks(60), True)
    assert chosen.name == "weighted_fusion"
    assert max(chosen.shares, key=chosen.shares.get) == "expert"


@pytest.mark.parametrize(("datasets", "expected"), [(1, "fusion"), (2, "best")])
def test_for_other_domains_a_favourite_must_win_on_several(datasets, expected):
    workers, shares = (
        {"poor": features(4, 0), "expert": features(0.3, 2)},
        {"poor": 99.0, "expert": 1.0},
    )
    drawn = tasks(60, datasets)
    chosen, _ = choose_ensemble(
        ["fusion", "best"], shares, workers, ridge, drawn, True, one_domain=False
    )
    assert chosen.name == expected


@pytest.mark.parametrize(
    ("gains", "clear"),
    [
        ([0.03, 0.04], True),
        ([0.005, 0.005], False),  # Certain, but a sliver of the errors.
        ([0.1, -0.01], False),  # At the second data set's cost.
        ([0.2, 0.2, -0.17, -0.17], False),  # Within the noise.
    ],
)
def test_what_counts_as_a_clear_gain(gains, clear):
    old = np.full(40, 0.8)
    assert is_clear_gain(old + np.resize(gains, 40), old, np.arange(40) % 2) is clear


def test_soft_accuracy_sees_a_gain_where_no_answer_flips_and_ignores_temperature():
    drawn = tasks(10)
    close, far = (predict_tasks(ridge, features(noise, 0), drawn, True) for noise in (0.3, 0.05))
    assert task_accuracies(close, drawn).min() == task_accuracies(far, drawn).min() == 1
    assert soft_accuracies(far, drawn).mean() > soft_accuracies(close, drawn).mean()
    cooler = [(answer.log() / 2).softmax(1) for answer in close]
    np.testing.assert_allclose(
        soft_accuracies(cooler, drawn), soft_accuracies(close, drawn), atol=1e-5
    )


@pytest.mark.parametrize(("whitening", "kept"), [(-0.001, True), (-0.05, False)])
def test_only_what_clearly_harms_the_ensemble_is_left_out(whitening, kept):
    effects = {"good": 0.03, "idle": 0, "bad": -0.04}

    def judge(form):
        tails = sum(effects[name] - 0.1 * (factor != 1) for name, factor in form.tuned.items())
        return np.full(8, 0.8 + whitening * form.whitened + tails)

    form, gains = choose_form(judge, fullest(True, effects), np.zeros(8, int), True)
    assert form == fullest(kept, ["good", "idle"])
    assert gains.added == pytest.approx(effects)


def fullest(whitened, names):
    return Form(whitened, frozenset((name, 1.0) for name in names))


@pytest.mark.parametrize(("one_domain", "most", "least"), [(True, 4, 0.25), (False, 1, 0.5)])
def test_each_tail_has_its_own_weight_which_is_high_only_within_a_domain(one_domain, most, least):
    def judge(form):
        return np.full(8, 0.5 + 0.1 * form.tuned.get("a", 0) - 0.001 * form.tuned.get("b", 0))

    form, _ = choose_form(judge, fullest(False, "ab"), np.zeros(8, int), one_domain)
    assert form.tuned == {"a": most, "b": least}
