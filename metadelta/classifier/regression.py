"""Ridge regression on many rows, with each row's leave-one-out prediction."""

import torch
from torch import Tensor

_ROWS_AT_ONCE = 2048


class Regression:
    """Factorises once, for any number of targets.

    It works on the smaller of XXᵀ and XᵀX, so time is linear in the rows once they outnumber
    the columns.
    """

    def __init__(self, vectors: Tensor, penalty: float) -> None:
        self._vectors = vectors
        self._dual = len(vectors) <= vectors.shape[1]
        gram = vectors @ vectors.T if self._dual else vectors.T @ vectors
        gram.diagonal().add_(penalty)
        factor = torch.linalg.cholesky(gram)
        del gram
        self._inverse = torch.cholesky_inverse(factor)
        del factor
        # 1 − h, where h is how far a row's own target moves its fitted value.
        if self._dual:
            self._slack = penalty * self._inverse.diagonal()
        else:
            parts = vectors.split(_ROWS_AT_ONCE)
            self._slack = 1 - torch.cat([(part @ self._inverse * part).sum(1) for part in parts])
        self._penalty = penalty

    def coefficients(self, targets: Tensor) -> Tensor:
        if self._dual:
            return self._vectors.T @ (self._inverse @ targets)
        return self._inverse @ (self._vectors.T @ targets)

    def left_out(self, targets: Tensor) -> Tensor:
        if self._dual:
            residuals = self._penalty * (self._inverse @ targets)
        else:
            residuals = targets - self._vectors @ self.coefficients(targets)
        return targets - residuals / self._slack[:, None]
