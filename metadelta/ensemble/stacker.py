"""A learned combination of the workers' answers that serves any number of ways.

Every class of every query is scored by the same linear function of what the workers said of it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

_PENALTY = 1e-3


def stack(answers: Tensor, coefficients: Tensor) -> Tensor:
    """From probabilities of shape (workers, queries, ways) to (queries, ways)."""
    return torch.softmax(_evidence(answers) @ coefficients, dim=1)


@torch.enable_grad()
def fit_stacker(answers: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
    """Return the coefficients that best explain these tasks."""
    most = max(answer.shape[2] for answer in answers)
    evidence = torch.cat([F.pad(_evidence(a), (0, 0, 0, most - a.shape[2])) for a in answers])
    padding = torch.cat(
        [(torch.arange(most) >= a.shape[2]).expand(a.shape[1], -1) for a in answers]
    )
    truth = torch.cat(list(labels))
    coefficients = torch.zeros(evidence.shape[2], requires_grad=True)
    optimiser = torch.optim.LBFGS([coefficients], max_iter=40, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        scores = (evidence @ coefficients).masked_fill(padding, -1e4)
        loss = F.cross_entropy(scores, truth) + _PENALTY * coefficients.square().sum()
        loss.backward()
        return loss

    optimiser.step(objective)
    return coefficients.detach()


def _evidence(answers: Tensor) -> Tensor:
    return torch.cat([answers, answers.add(1e-4).log()]).permute(1, 2, 0)
