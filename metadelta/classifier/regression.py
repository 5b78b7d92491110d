"""Weighted ridge regression on many rows, with each row's leave-one-out prediction."""

import torch
from torch import Tensor

_ROWS_AT_ONCE = 2048


class Regression:
    """Factorises once, for any number of targets.

    It works on the smaller of XXᵀ and XᵀX, so time is linear in the rows once they outnumber
    the columns.
    """

    def __init__(self, vectors: Tensor, penalty: float, weights: Tensor) -> None:
        self._vectors, self._weights, self._penalty = vectors, weights[:, None], penalty
        self._dual = len(vectors) <= vectors.shape[1]
        parts = vectors.split(_ROWS_AT_ONCE)
        if self._dual:
            gram = vectors @ vectors.T
            gram.diagonal().add_(penalty / weights)
        else:
            gram = torch.eye(vectors.shape[1]).mul_(penalty)
            for part, its_weights in zip(parts, self._weights.split(_ROWS_AT_ONCE), strict=True):
                gram.addmm_(part.T, part * its_weights)
        factor = torch.linalg.cholesky(gram)
        del gram
        self._inverse = torch.cholesky_inverse(factor)
        del factor
        # 1 − h, where h is how far a row's own target moves its fitted value.
        if self._dual:
            self._slack = penalty / weights * self._inverse.diagonal()
        else:
            self._slack = 1 - weights * torch.cat([(p @ self._inverse * p).sum(1) for p in parts])

    def coefficients(self, targets: Tensor) -> Tensor:
        if self._dual:
            return self._vectors.T @ (self._inverse @ targets)
        return self._inverse @ (self._vectors.T @ (self._weights * targets))

    def left_out(self, targets: Tensor) -> Tensor:
        if self._dual:
            residuals = self._penalty / self._weights * (self._inverse @ targets)
        else:
            residuals = targets - self._vectors @ self.coefficients(targets)
        return targets - residuals / self._slack[:, None]
