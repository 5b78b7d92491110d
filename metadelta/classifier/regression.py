"""Weighted ridge regression on many rows, with each row's leave-one-out prediction."""

import torch
from torch import Tensor

_ROWS_AT_ONCE = 1024


class Regression:
    """Factorises once, for any number of targets.

    It works on the smaller of XXᵀ and XᵀX, so time is linear in the rows once they outnumber
    the columns.
    """

    def __init__(self, vectors: Tensor, penalty: float, weights: Tensor) -> None:
        self._vectors, self._weights, self._penalty = vectors, weights[:, None], penalty
        self._dual = len(vectors) <= vectors.shape[1]
        if self._dual:
            gram = _lower_products(vectors, torch.ones(vectors.shape[1]))
            gram.diagonal().add_(penalty / weights)
        else:
            gram = _lower_products(vectors.T, weights)
            gram.diagonal().add_(penalty)
        self._factor = torch.linalg.cholesky(gram)  # Which reads only the lower triangle.
        del gram
        # 1 − h, where h is how far a row's own target moves its fitted value.
        if self._dual:
            self._slack = penalty / weights * torch.cholesky_inverse(self._factor).diagonal()
        else:
            halfway = (self._solve_lower(part.T) for part in vectors.split(_ROWS_AT_ONCE))
            self._slack = 1 - weights * torch.cat([part.square_().sum(0) for part in halfway])

    def coefficients(self, targets: Tensor) -> Tensor:
        if self._dual:
            return self._vectors.T @ self._solve(targets)
        return self._solve(self._vectors.T @ (self._weights * targets))

    def left_out(self, targets: Tensor) -> Tensor:
        if self._dual:
            residuals = self._penalty / self._weights * self._solve(targets)
        else:
            residuals = targets - self._vectors @ self.coefficients(targets)
        return targets - residuals / self._slack[:, None]

    def _solve_lower(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._factor, columns, upper=False)

    def _solve(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._factor.T, self._solve_lower(columns), upper=True)


def _lower_products(rows: Tensor, weights: Tensor) -> Tensor:
    """The lower triangle of rows · diag(weights) · rowsᵀ, which is half the work of all of it."""
    products = torch.zeros(len(rows), len(rows))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        end = start + _ROWS_AT_ONCE
        products[start:end, :end] = (rows[start:end] * weights) @ rows[:end].T
    return products
