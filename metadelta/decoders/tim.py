"""Transductive information maximisation (Boudiaf et al. 2020), by its solver TIM-ADM.

On unit vectors z, with p_ik ∝ exp(−τ/2 · |z_i − w_k|²), it minimises

    λ · cross-entropy on the support set − H(Y) + α · H(Y | X) on the queries.

The weights w start at the class means, and two updates alternate:

    q_ik ∝ p_ik^(1 + α) / (Σ_j p_jk^(1 + α))^½      for the queries; the support set's q is one-hot
    w_k ← Σ_i s_i · (q_ik z_i + p_ik (w_k − z_i)) / Σ_i s_i q_ik

where s_i is λ / (1 + α) in the support set, and (support images / queries) for a query.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import Count
from ..config.settings import Amount, Weight
from ..features import Features
from .prototypes import membership


def tim(
    support: Features,
    labels: Tensor,
    query: Features,
    balanced: bool = True,
    *,
    rounds: Count = 150,
    temperature: Weight = 15.0,
    cross_entropy: Weight = 0.1,
    conditional_entropy: Amount = 0.1,
) -> Tensor:
    """Transductive. As published, H(Y) favours classes of equal size whatever `balanced` says."""
    vectors, shown = F.normalize(torch.cat([support.flat(), query.flat()])), len(labels)
    # NumPy takes these many small steps several times as fast as torch.
    gram = (temperature * vectors @ vectors.T).double().cpu().numpy()
    shares = np.full(len(vectors), shown / len(query))
    shares[:shown] = cross_entropy / (1 + conditional_entropy)
    # Each w is a sum of the vectors, so only its factors are kept. All are (ways, images).
    q = F.pad(membership(labels).T, (0, len(query))).double().cpu().contiguous().numpy()
    factors = q / q.sum(1, keepdims=True)
    for _ in range(rounds):
        p = _posteriors(factors, gram)
        sharpened = p[:, shown:] ** (1 + conditional_entropy)
        evened = sharpened / np.sqrt(sharpened.sum(1, keepdims=True))
        q[:, shown:] = evened / evened.sum(0)
        factors = ((q - p) * shares + (p @ shares)[:, None] * factors) / (q @ shares)[:, None]
    return torch.from_numpy(_posteriors(factors, gram)[:, shown:].T).to(vectors)


def _posteriors(factors: np.ndarray, gram: np.ndarray) -> np.ndarray:
    products = factors @ gram
    logits = products - (products * factors).sum(1, keepdims=True) / 2
    odds = np.exp(logits - logits.max(0))
    return odds / odds.sum(0)
