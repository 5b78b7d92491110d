"""MetaDelta++'s decoder: exact optimal transport of the queries to classes of equal size.

P  = the plan of least Σ P_qk (1 − cos(q, cₖ)), with rows that sum to 1 and equal column sums
cₖ ← cₖ + step × (the mean of class k's support and the queries weighted by P_qk − cₖ)
"""

from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import Count
from ..features import Features
from .prototypes import class_means, membership


def optimal_transport(
    support: Features,
    labels: Tensor,
    query: Features,
    balanced: bool = True,
    *,
    rounds: Count = 20,
    step: float = 0.2,
) -> Tensor:
    """Transductive. As published, it takes the classes to be equal whatever `balanced` says."""
    known, unknown = (F.normalize(x - x.mean(0)) for x in (support.flat(), query.flat()))
    vectors, members = torch.cat([known, unknown]), membership(labels)
    tolls = np.zeros(members.shape[1])

    def assign(centres: Tensor) -> Tensor:
        cost = 1 - unknown @ F.normalize(centres).T
        return torch.from_numpy(equal_transport(cost.double().cpu().numpy(), tolls)).to(cost)

    centres = class_means(known, members)
    for _ in range(rounds):
        centres = centres.lerp(class_means(vectors, torch.cat([members, assign(centres)])), step)
    return assign(centres)


def equal_transport(cost: np.ndarray, tolls: np.ndarray) -> np.ndarray:
    """The cheapest plan (rows, columns) whose rows sum to 1 and whose columns have equal sums.

    Successive shortest paths: every row starts at its cheapest column, then mass moves from
    overfull to underfull columns along the cheapest chain of reassignments. Mass is counted in
    whole units, `columns` of them a row, so the answer is exact.

    `tolls`, one a column, change only where the rows start. They are updated in place, so that a
    similar problem starts nearly solved.
    """
    rows, columns = cost.shape
    flow = np.zeros(cost.shape, np.int64)
    flow[np.arange(rows), (cost + tolls).argmin(1)] = columns
    price = np.empty((columns, columns))  # Of the cheapest move from one column to another,
    mover = np.empty((columns, columns), np.int64)  # and the row that makes it.
    changed = list(range(columns))
    while True:
        for column in changed:
            moves = np.where(flow[:, [column]] > 0, cost - cost[:, [column]], np.inf)
            price[column], mover[column] = moves.min(0), moves.argmin(0)
        if not (excess := flow.sum(0) - rows).any():
            tolls[:] = -_shortest_paths(price, starts=excess == 0)[0]
            return flow / columns
        distance, previous = _shortest_paths(price, starts=excess > 0)
        changed = [int(np.where(excess < 0, distance, np.inf).argmin())]
        while previous[changed[0]] >= 0:
            changed.insert(0, int(previous[changed[0]]))
        hops = [(mover[a, b], a, b) for a, b in pairwise(changed)]
        amount = min(excess[changed[0]], -excess[changed[-1]], *(flow[r, a] for r, a, _ in hops))
        for row, source, target in hops:
            flow[row, source] -= amount
            flow[row, target] += amount


def _shortest_paths(price: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bellman-Ford, since a move that undoes an earlier one has a negative price."""
    distance, previous = np.where(starts, 0, np.inf), np.full(len(price), -1)
    while True:
        offers = distance[:, None] + price
        better = offers.min(0) < distance - 1e-12
        if not better.any():
            return distance, previous
        distance[better], previous[better] = offers.min(0)[better], offers.argmin(0)[better]
