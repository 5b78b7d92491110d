"""Labelling unlabelled images by the groups that they form in a graph of nearest neighbours."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.linalg import lobpcg
from torch import Tensor

from ..system.devices import seeded

_NEIGHBOURS, _DIMENSIONS = 10, 128
_FEWEST_A_CLASS, _MOST_CLASSES = 50, 100
_CLEAR_GAP = 1.5  # Between the eigenvalue of the last group and the next.
_LEAST_SUPPORT = 0.1  # Of a group's images, for the class that it is matched with.
_ROWS_AT_ONCE = 1024


def group_labels(vectors: Tensor, guesses: Tensor, classes: int) -> Tensor | None:
    """Return a class for each row, if the rows fall into one clear group for each class.

    The groups come from spectral clustering, and may be of any sizes. The first `guesses` only
    have to tell which group is which.
    """
    if classes > _MOST_CLASSES or len(vectors) < _FEWEST_A_CLASS * classes:
        return None
    cuts, positions = _smoothest_modes(_neighbour_graph(vectors), classes + 1)
    if not cuts[classes] > _CLEAR_GAP * cuts[classes - 1] + 1e-4:
        return None
    from sklearn.cluster import KMeans  # Slow to import, and `predict` has no use for it.

    means = KMeans(classes, n_init=5, random_state=0)
    groups = torch.from_numpy(means.fit_predict(F.normalize(positions[:, :classes]))).long()
    votes = F.one_hot(groups, classes).float().T @ F.one_hot(guesses, classes).float()
    shares = F.normalize(votes, p=1)
    matched = torch.from_numpy(linear_sum_assignment(shares, maximize=True)[1])
    support = shares[torch.arange(classes), matched]
    # Groups can be of something else, such as the background. Then the guesses cut across them.
    is_about_classes = support.min() >= _LEAST_SUPPORT and support.mean() > (1 + 1 / classes) / 2
    return matched[groups] if is_about_classes else None


def _neighbour_graph(vectors: Tensor) -> sparse.csr_matrix:
    with seeded(0):
        _, _, axes = torch.svd_lowrank(vectors, min(_DIMENSIONS, *vectors.shape))
    unit = F.normalize(vectors @ axes)
    found = [(part @ unit.T).topk(_NEIGHBOURS + 1) for part in unit.split(_ROWS_AT_ONCE)]
    distances = (1 - torch.cat([part.values[:, 1:] for part in found])).clamp(min=1e-9)
    neighbours = torch.cat([part.indices[:, 1:] for part in found])
    weights = torch.exp(-4 * distances / distances[:, -1:]).double()
    starts = np.arange(len(unit) + 1) * _NEIGHBOURS
    entries = weights.flatten().numpy(), neighbours.flatten().numpy(), starts
    graph = sparse.csr_matrix(entries, shape=(len(unit), len(unit)))
    return graph + graph.T


def _smoothest_modes(graph: sparse.csr_matrix, count: int) -> tuple[np.ndarray, Tensor]:
    """The normalised Laplacian's smallest eigenvalues, and their eigenvectors as columns.

    A block method, since a graph in separate parts has the eigenvalue 0 once for each.
    """
    scale = sparse.diags(np.asarray(graph.sum(1)).ravel() ** -0.5)
    laplacian = sparse.identity(graph.shape[0]) - scale @ graph @ scale
    start = np.random.default_rng(0).normal(size=(graph.shape[0], count + 4))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The spare columns need not converge.
        values, vectors = lobpcg(laplacian, start, largest=False, tol=1e-3, maxiter=150)
    order = values.argsort()[:count]
    return values[order], torch.from_numpy(vectors[:, order]).float()
