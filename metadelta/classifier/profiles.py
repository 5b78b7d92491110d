"""How near an image is to the nearest class, which is the `unknown` score of an image model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..features import Features
from .examples import evenly_spaced, in_chunks

PRIOR_THRESHOLD = -0.4  # For a model with too few examples to calibrate on.

# What all the examples share tells them from other things, so only part of it is subtracted.
_CENTRING = 0.8
_NUISANCE_RANK, _NUISANCE_ROWS = 32, 400
_NUISANCE_PENALTY = 0.2  # Directions whose within-class scatter is far below this are unchanged.
_PRIOR_VARIANCE = 0.6  # Of a class's unit vectors. It counts as one degree of freedom.
_OWN_VARIANCE_POWER = 0.4  # At 0 every class has the pooled variance, and at 1 its own.


@dataclass(frozen=True)
class ClassProfiles:
    """Cosines to the class means, after within-class covariance normalisation (Hatch et al. 2006).

    That plays down the directions in which images of one class differ, such as pose and light.
    """

    centre: Tensor  # (width,)
    nuisance: Tensor  # (width, rank). The inner product is x·y − (x @ nuisance)·(y @ nuisance).
    prototypes: Tensor  # (width, classes)
    usual_distances: Tensor  # (classes,). The cosine distance to expect of a class's new image.

    def familiarity(self, features: Features) -> Tensor:
        """Of shape (images,): 0 at a class's usual distance, and −1 at twice that."""
        vectors = features.directions(self.centre)
        cosines = vectors @ self.prototypes / _lengths(vectors, self.nuisance)
        return 1 - ((1 - cosines) / self.usual_distances).amin(1)


def fit_profiles(features: Features, labels: Tensor) -> ClassProfiles:
    """Labels run from 0 to classes − 1."""
    centre, counts = _CENTRING * features.centre(), labels.bincount()
    means = torch.zeros(len(counts), len(centre))
    is_sampled, sample = evenly_spaced(counts[labels] > 1, _NUISANCE_ROWS), []
    for rows in in_chunks(len(labels)):
        vectors = features[rows].directions(centre)
        means.index_add_(0, labels[rows], vectors)
        sample.append(vectors[is_sampled[rows]])
    means /= counts[:, None]
    nuisance = _nuisance(torch.cat(sample) - means[labels[is_sampled]])
    prototypes = (means - means @ nuisance @ nuisance.T) / _lengths(means, nuisance)
    return ClassProfiles(centre, nuisance, prototypes.T, _usual_distances(means, counts))


def _lengths(vectors: Tensor, nuisance: Tensor) -> Tensor:
    squares = vectors.square().sum(1) - (vectors @ nuisance).square().sum(1)
    return squares.clamp(min=1e-9).sqrt()[:, None]


def _nuisance(residuals: Tensor) -> Tensor:
    """The residuals' main directions, each scaled by how much of it is to be taken away."""
    if not len(residuals):
        return residuals.new_zeros(residuals.shape[1], 1)
    scatter, mixtures = torch.linalg.eigh((residuals @ residuals.T).double())
    scatter, mixtures = scatter[-_NUISANCE_RANK:], mixtures[:, -_NUISANCE_RANK:]
    # No direction may end up with less weight than it would have without the cut in rank.
    penalty = scatter[0].clamp(min=_NUISANCE_PENALTY)
    return residuals.T @ (mixtures / (scatter + penalty).sqrt()).float()


def _usual_distances(means: Tensor, counts: Tensor) -> Tensor:
    """A class that varies more, or whose mean is of fewer images, lies further from its mean."""
    scatter, freedom = (1 - means.square().sum(1)).clamp(min=0) * counts, counts - 1
    pooled = (scatter.sum() + _PRIOR_VARIANCE) / (freedom.sum() + 1)
    own = (scatter + 2 * pooled) / (freedom + 2)
    variance = (pooled * (own / pooled) ** _OWN_VARIANCE_POWER).clamp(0.01, 0.99)
    return 1 - (1 - variance) / (1 - variance + variance / counts).sqrt()
