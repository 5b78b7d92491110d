"""The simulation refuses what CUDA refuses, so that the other tests can fail."""

import pickle

import pytest
import torch


@pytest.mark.parametrize(
    "mistake",
    [
        lambda card, host: card + host,
        lambda card, host: card @ card.to("cuda:1"),
        lambda card, host: torch.cat([card[:1], host]),
        lambda card, host: torch.nn.Linear(2, 2)(card),
        lambda card, host: host[card.long()],
        lambda card, host: card.T.numpy(),
        lambda card, host: card.to("cuda:2"),
        lambda card, host: host.to("mps").double(),
        lambda card, host: pickle.dumps(card),
    ],
)
def test_mistakes_raise(simulate, mistake):
    simulate(2, mps=True)
    card, host = torch.zeros(2, 2, device="cuda"), torch.zeros(2, 2)
    with pytest.raises((RuntimeError, TypeError, AssertionError)):
        mistake(card, host)


def test_launches_copies_and_synchronisations_are_counted(simulate):
    with simulate().counting() as counts:
        torch.ones(4).exp()
        card = torch.ones(4).pin_memory().to("cuda", non_blocking=True)
        assert (counts["launches"], counts["copies"], counts["synchronisations"]) == (1, 1, 0)
        card.view(2, 2).exp().sum().item()
        card[card > 0].cpu()
    assert (counts["copies"], counts["synchronisations"]) == (2, 3)
