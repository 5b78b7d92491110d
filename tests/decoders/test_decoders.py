import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn.kernel_ridge import KernelRidge

from metadelta.config import DecoderConfig
from metadelta.decoders import DECODERS, build_decoder, build_inductive_decoder, gaussian
from metadelta.decoders.gaussian import GaussianRidge
from metadelta.decoders.kernel import ridge, self_training, soft_labels
from metadelta.decoders.prototypes import mct, prototypes
from metadelta.decoders.solver import RidgeSolver
from metadelta.decoders.transport import equal_transport, optimal_transport
from metadelta.errors import MetaDeltaError
from metadelta.features import Features


def rows(*vectors):
    return Features.of(torch.tensor(vectors, dtype=torch.float32))


def clusters(shots, queries, seed=0, noise=0.3):
    """Two blocks of features around a centre for each class."""
    random = torch.Generator().manual_seed(seed)
    labels, truth = (torch.repeat_interleave(torch.tensor(counts)) for counts in (shots, queries))
    centres = torch.randn(len(shots), 48, generator=random)

    def draw(of):
        vectors = centres[of] + noise * torch.randn(len(of), 48, generator=random)
        return Features.of(*vectors.split([32, 16], dim=1), weights=[2, 1])

    return draw(labels), labels, draw(truth), truth


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def test_prototypes_by_hand():
    # The means are (1, 0) and (0, 3), at squared distances 1 and 5 from the query.
    answer = prototypes(rows([0, 0], [2, 0], [0, 3]), torch.tensor([0, 0, 1]), rows([1, 1]))
    assert answer[0].tolist() == pytest.approx([sigmoid(4), sigmoid(-4)])


def test_one_round_of_mct_by_hand():
    # The query lies on the first prototype and at squared distance 2 from the second, which it
    # then pulls to (q, 1), with q its confidence in that class.
    q = sigmoid(-2)
    distance = 2 - 2 * q / math.hypot(q, 1)
    answer = mct(rows([3, 0], [0, 2]), torch.tensor([0, 1]), rows([5, 0]), rounds=1)
    assert answer[0, 0].item() == pytest.approx(sigmoid(distance))


def test_ridge_by_hand():
    # Centred, the support is ±u and the query is u. Each score is ±1 / (2 + λ).
    answer = ridge(
        rows([1, 0], [0, 1]), torch.tensor([0, 1]), rows([7, 0]), penalty=0.5, sharpness=2
    )
    assert answer[0, 0].item() == pytest.approx(sigmoid(2 * 2 / 2.5))


def test_transport_sends_the_least_sure_query_to_the_empty_class():
    query = rows([4, 0], [3.9, 0.1], [3.5, 1.6], [0, 4])
    answer = optimal_transport(rows([1, 0], [0, 1]), torch.tensor([0, 1]), query)
    assert answer.tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]


@given(st.integers(1, 14), st.integers(2, 5), st.integers(0, 1000))
def test_transport_is_as_cheap_as_a_linear_program(count, ways, seed):
    random = np.random.default_rng(seed)
    cost = random.random((count, ways))
    sums = np.vstack([np.kron(np.eye(count), np.ones(ways)), np.tile(np.eye(ways), count)])
    best = linprog(cost.ravel(), A_eq=sums, b_eq=[1] * count + [count / ways] * ways).fun
    plan = equal_transport(cost, tolls=random.random(ways))
    assert sums @ plan.ravel() == pytest.approx([1] * count + [count / ways] * ways)
    assert (plan * cost).sum() == pytest.approx(best)


def test_self_training_equals_refitting_without_each_query():
    vectors = torch.randn(9, 5, generator=torch.Generator().manual_seed(0))
    kernel = vectors @ vectors.T

    def predict(row, others, targets):
        gram = kernel[others][:, others] + 0.5 * torch.eye(len(others))
        return kernel[row, others] @ torch.linalg.solve(gram, targets[others])

    first = torch.stack([predict(row, [0, 1, 2], torch.eye(3) - 1 / 3) for row in range(3, 9)])
    first /= first.std()
    targets = torch.cat([torch.eye(3), (4 * first).softmax(1)])
    targets -= targets.mean(0)
    second = torch.stack(
        [predict(r, [o for o in range(9) if o != r], targets) for r in range(3, 9)]
    )
    expected = (4 * (first + second / second.std()) / 2).softmax(1)
    answer = soft_labels(RidgeSolver(vectors, 0.5), torch.eye(3), first, rounds=1, sharpness=4)
    torch.testing.assert_close(answer, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", DECODERS)
@given(st.lists(st.integers(1, 4), min_size=2, max_size=7), st.booleans(), st.randoms())
def test_any_ways_and_shots_under_relabelling(name, shots, balanced, random):
    support, labels, query, truth = clusters(shots, [4] * len(shots))
    new_names = torch.tensor(random.sample(range(len(shots)), len(shots)))
    answer = DECODERS[name](support, labels, query, balanced)
    relabelled = DECODERS[name](support, new_names[labels], query, balanced)
    assert answer.argmax(1).equal(truth)
    torch.testing.assert_close(answer.sum(1), torch.ones(len(truth)))
    torch.testing.assert_close(relabelled[:, new_names], answer, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", DECODERS)
def test_identical_images_give_no_nan(name):
    same = Features.of(torch.ones(4, 8))
    assert DECODERS[name](same[:2], torch.tensor([0, 1]), same, True).isfinite().all()


def test_equal_classes_are_assumed_only_when_promised():
    support, labels, query, truth = clusters([3, 3, 3], [26, 3, 1])
    assert self_training(support, labels, query, balanced=False).argmax(1).equal(truth)
    totals = self_training(support, labels, query, balanced=True).sum(0)
    assert totals.tolist() == pytest.approx([10, 10, 10], abs=0.1)


def test_unlabelled_queries_help():
    def accuracy(decoder):
        tasks = [clusters([1] * 5, [20] * 5, seed, noise=1.6) for seed in range(10)]
        return np.mean([(decoder(*task[:3], True).argmax(1) == task[3]).float() for task in tasks])

    assert accuracy(self_training) > accuracy(ridge) + 0.1


def test_ridge_answers_each_query_on_its_own():
    support, labels, query, _ = clusters([2, 1, 3], [5, 5, 5], noise=2)
    torch.testing.assert_close(
        ridge(support, labels, query)[4:5], ridge(support, labels, query[4:5])
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (DecoderConfig("mtc"), "Unknown decoder 'mtc'"),
        (DecoderConfig("mct", {"round": 3}), "round"),
        (DecoderConfig("ridge", {"penalty": -1}), "option penalty .* at least"),
        (DecoderConfig("no_such_module:decode"), "Cannot load the decoder"),
    ],
)
def test_wrong_decoders_are_named(config, message):
    with pytest.raises(MetaDeltaError, match=message):
        build_decoder(config)


@given(st.sampled_from([3, 9, 70]), st.sampled_from([2, 12, 80]))
def test_the_solver_equals_refitting_without_each_row(rows, width):
    random = torch.Generator().manual_seed(0)
    vectors, targets = (torch.randn(rows, n, generator=random).double() for n in (width, 3))
    weights = torch.rand(rows, generator=random).double() + 0.1

    def solve(kept):
        weighted = vectors[kept].T * weights[kept]
        gram = weighted @ vectors[kept] + 0.5 * torch.eye(width)
        return torch.linalg.solve(gram, weighted @ targets[kept])

    solver = RidgeSolver(vectors, 0.5, weights)
    expected = torch.stack([vectors[row] @ solve(torch.arange(rows) != row) for row in range(rows)])
    torch.testing.assert_close(solver.coefficients(targets), solve(slice(None)))
    torch.testing.assert_close(solver.loo_predictions(targets), expected)
    torch.testing.assert_close(solver.loo_predictions(targets, start=2), expected[2:])


def test_gaussian_ridge_is_kernel_ridge_and_stays_close_with_few_landmarks(monkeypatch):
    random = torch.Generator().manual_seed(0)
    support, query = torch.randn(2, 90, 3, generator=random).double()
    labels = (support.norm(dim=1) > 1.8).long()
    targets = torch.eye(2)[labels]
    reference = KernelRidge(0.1, kernel="rbf", gamma=0.25 / float(support.var(0, False).sum()))
    expected = reference.fit(support, targets - targets.mean(0)).predict(query)
    expected += targets.mean(0).numpy() - 0.5
    exact = GaussianRidge().fit(Features.of(support), labels).scores(Features.of(query))
    np.testing.assert_allclose(exact, expected, atol=1e-4)
    monkeypatch.setattr(gaussian, "_MOST_LANDMARKS", 30)
    fitted = GaussianRidge().fit(Features.of(support), labels)
    assert len(fitted.state["landmarks"]) == 30
    assert (fitted.scores(Features.of(query)) - exact).abs().mean() < 0.1 * exact.abs().mean()


@pytest.mark.parametrize("name", ["ridge", "prototypes", "gaussian_ridge"])
def test_an_inductive_form_answers_as_its_function_does(name):
    support, labels, query, _ = clusters([3, 3, 3], [9, 9, 9], noise=1.5)
    fitted = build_inductive_decoder(DecoderConfig(name)).fit(support, labels)
    assert fitted.scores(query).argmax(1).equal(DECODERS[name](support, labels, query).argmax(1))


def test_a_transductive_decoder_has_no_inductive_form():
    with pytest.raises(MetaDeltaError, match="mct is transductive"):
        build_inductive_decoder(DecoderConfig("mct"))
