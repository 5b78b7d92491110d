"""Each published baseline against its equations, written out the slow way."""

import pytest
import torch
import torch.nn.functional as F

from metadelta.config import DecoderConfig
from metadelta.config.settings import INDUCTIVE_DECODERS
from metadelta.decoders import DECODERS, build_decoder, build_inductive_decoder
from metadelta.errors import MetaDeltaError
from metadelta.features import Features

LABELS = torch.tensor([2, 0, 1, 1, 0, 2, 2])
MEMBERS = F.one_hot(LABELS).float()
_random = torch.Generator().manual_seed(0)
_centres = torch.rand(3, 12, generator=_random)
SUPPORT, QUERY = (
    _centres[labels] + torch.rand(len(labels), 12, generator=_random)
    for labels in (LABELS, torch.arange(12) % 3)
)


def decode(name, query=QUERY, **settings):
    decoder = build_decoder(DecoderConfig(name, **settings))
    return decoder(Features.of(SUPPORT), LABELS, Features.of(query), True)


def means(vectors, members):
    return members.T @ vectors / members.sum(0)[:, None]


def test_simpleshot_is_the_nearest_mean_of_unit_vectors():
    distances = torch.cdist(F.normalize(QUERY), means(F.normalize(SUPPORT), MEMBERS))
    torch.testing.assert_close(decode("simpleshot"), (-(distances**2)).softmax(1))


def test_the_linear_head_is_a_layer_trained_by_torchs_sgd():
    head, scale = torch.nn.Linear(12, 3), 20 / SUPPORT.norm(dim=1).mean()
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    sgd = torch.optim.SGD(head.parameters(), 0.01, momentum=0.9, dampening=0.9, weight_decay=0.001)
    for _ in range(100):
        sgd.zero_grad()
        F.cross_entropy(head(scale * SUPPORT), LABELS).backward()
        sgd.step()
    torch.testing.assert_close(decode("linear_head"), head(scale * QUERY).softmax(1))


def test_tim_follows_its_updates():
    z = F.normalize(torch.cat([SUPPORT, QUERY]))
    s = torch.tensor([0.1 / 1.1] * 7 + [7 / 12] * 12)[:, None]
    w = means(z[:7], MEMBERS)
    for _ in range(151):
        p = (-7.5 * torch.cdist(z, w) ** 2).softmax(1)
        q = p[7:] ** 1.1 / (p[7:] ** 1.1).sum(0).sqrt()
        q = torch.cat([MEMBERS, F.normalize(q, p=1)])
        pulls = q[..., None] * z[:, None] + p[..., None] * (w - z[:, None])
        w = (s[..., None] * pulls).sum(0) / (s * q).sum(0)[:, None]
    torch.testing.assert_close(decode("tim"), p[7:], atol=1e-4, rtol=0)


def test_pt_map_follows_its_updates():
    powers = (F.normalize(x.sqrt()) for x in (SUPPORT, QUERY))
    known, unknown = (F.normalize(z - z.mean(0)) for z in powers)
    centres = means(known, MEMBERS)
    for _ in range(21):
        plan = torch.exp(-10 * torch.cdist(unknown, centres) ** 2)
        for _ in range(300):
            plan = F.normalize(F.normalize(plan, p=1, dim=0), p=1, dim=1)
        centres += 0.2 * (means(torch.cat([known, unknown]), torch.cat([MEMBERS, plan])) - centres)
    torch.testing.assert_close(decode("pt_map"), plan, atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "inductive"),
    [(name, False) for name in DECODERS] + [("self_training", True), ("linear_head", True)],
)
def test_a_decoder_is_called_inductive_only_if_other_queries_change_nothing(name, inductive):
    among_all, among_few = (decode(name, part, inductive=inductive) for part in (QUERY, QUERY[:4]))
    is_independent = torch.allclose(among_all[:4], among_few, atol=1e-5)
    assert is_independent == (DecoderConfig(name, inductive=inductive).setting == "inductive")


@pytest.mark.parametrize("name", INDUCTIVE_DECODERS)
def test_every_inductive_decoder_can_be_fitted_once(name):
    fitted = build_inductive_decoder(DecoderConfig(name)).fit(Features.of(SUPPORT), LABELS)
    assert fitted.scores(Features.of(SUPPORT)).argmax(1).equal(LABELS)


def test_what_the_inductive_setting_cannot_use_is_refused():
    with pytest.raises(MetaDeltaError, match="tim is transductive"):
        decode("tim", inductive=True)
    with pytest.raises(MetaDeltaError, match="rounds"):
        decode("self_training", options={"rounds": 3}, inductive=True)
