"""A peer's decoder, which also shows how to plug in one's own."""

import torch
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from torch import Tensor

from metadelta.features import Features


def logistic_regression(
    support: Features, labels: Tensor, query: Features, balanced: bool
) -> Tensor:
    with threadpool_limits(1, "blas"):  # Its threads would fight torch's.
        model = LogisticRegression(max_iter=1000).fit(support.flat().cpu(), labels.cpu())
        return torch.from_numpy(model.predict_proba(query.flat().cpu()))
