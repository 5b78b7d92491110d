"""Weighted ridge regression, with each row's leave-one-out prediction."""

from functools import cached_property

import torch
from torch import Tensor

_ROWS_AT_ONCE = 1024
_TRIANGLE_STRIPS = 8


class RidgeSolver:
    """Factorises vectors of shape (rows, width) once, for any number of targets.

    It works on the smaller of XXᵀ and XᵀX, so time is linear in the rows once they outnumber
    the columns. `weights`, one a row, scale the squared errors.

    >>> solver = RidgeSolver(torch.ones(3, 1), penalty=2)
    >>> solver.loo_predictions(torch.tensor([[4.0], [8.0], [0.0]])).round().tolist()
    [[2.0], [1.0], [3.0]]
    """

    def __init__(self, vectors: Tensor, penalty: float, weights: Tensor | None = None) -> None:
        self._vectors, self._dual = vectors, len(vectors) <= vectors.shape[1]
        self._weights = vectors.new_ones(len(vectors)) if weights is None else weights
        if self._dual:
            gram = _lower_gram(vectors)
            gram.diagonal().add_(penalty / self._weights)
        else:
            gram = _lower_gram(vectors.T, self._weights)
            gram.diagonal().add_(penalty)
        # Checking would make a GPU wait, so a failure there gives NaN in place of an error.
        self._factor, failure = torch.linalg.cholesky_ex(gram, check_errors=gram.is_cpu)
        self._factor.diagonal().masked_fill_(failure != 0, torch.nan)

    def coefficients(self, targets: Tensor) -> Tensor:
        """From targets of shape (rows, outputs) to (width, outputs)."""
        if self._dual:
            return self._vectors.T @ self._solve(targets)
        return self._solve(self._vectors.T @ (self._weights[:, None] * targets))

    def loo_predictions(self, targets: Tensor, start: int = 0) -> Tensor:
        """What each row from `start` on is predicted to be, by the fit to all the other rows."""
        if self._dual:
            return targets[start:] - self._influence[start:] @ targets
        residuals = targets[start:] - self._vectors[start:] @ self.coefficients(targets)
        return targets[start:] - residuals / self._one_minus_leverage[start:, None]

    @cached_property
    def _influence(self) -> Tensor:
        if self._factor.is_cpu:
            inverse = torch.cholesky_inverse(self._factor)
        else:  # There cholesky_inverse would wait for the card, to read its error code.
            inverse = self._solve(self._factor.new_ones(len(self._factor)).diag())
        return inverse.div_(inverse.diagonal().clone()[:, None])

    @cached_property
    def _one_minus_leverage(self) -> Tensor:
        whitened = (self._solve_lower(part.T) for part in self._vectors.split(_ROWS_AT_ONCE))
        return 1 - self._weights * torch.cat([part.square_().sum(0) for part in whitened])

    def _solve_lower(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._factor, columns, upper=False)

    def _solve(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._factor.T, self._solve_lower(columns), upper=True)


def _lower_gram(rows: Tensor, weights: Tensor | None = None) -> Tensor:
    """The lower triangle of rows · diag(weights) · rowsᵀ, which is all that Cholesky reads."""
    gram = rows.new_zeros(len(rows), len(rows))
    step = max(len(rows) // _TRIANGLE_STRIPS, 64 if rows.is_cpu else _ROWS_AT_ONCE)
    for start in range(0, len(rows), step):
        end = start + step
        strip = rows[start:end] if weights is None else rows[start:end] * weights
        gram[start:end, :end] = strip @ rows[:end].T
    return gram
