"""SimpleShot (Wang et al. 2019), in its form L2N:

    z = x / |x|,    c_k = the mean of class k's z,    p_k ∝ exp(−|z − c_k|²)

The form CL2N first subtracts the mean of the base classes, which a pretrained encoder lacks.
"""

import torch.nn.functional as F
from torch import Tensor

from ..features import Features
from .prototypes import prototypes


def simpleshot(
    support: Features, labels: Tensor, query: Features, balanced: bool = False
) -> Tensor:
    """Inductive: the nearest class mean, on vectors of unit length."""
    known, unknown = (Features.of(F.normalize(part.flat())) for part in (support, query))
    return prototypes(known, labels, unknown)
