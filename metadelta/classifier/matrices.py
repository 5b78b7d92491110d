"""Matrices of feature vectors, checked as scikit-learn's own estimators check them."""

from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import validate_data

from ..errors import MetaDeltaError

_MOST_FRACTIONAL_CLASSES = 20


class Columns(ClassifierMixin, BaseEstimator):
    """Takes scikit-learn's notes on a matrix, so that a failed fit leaves a model as it was."""


def is_matrix(images: Any) -> bool:
    """Whether these are rows of numbers, or are meant to be, and not images."""
    if sparse.issparse(images):
        return True
    if isinstance(images, list | tuple):
        return len(images) > 0 and _is_row(images[0])
    if not hasattr(images, "__array__") or len(getattr(images, "shape", ())) > 2:
        return False
    first = np.asarray(images.detach().cpu() if hasattr(images, "detach") else images)
    if first.ndim == 2 and not first.size:
        return first.dtype.kind != "O"
    return first.size > 0 and first.ndim > 0 and _is_row(first[0])


def checked_rows(estimator: BaseEstimator, matrix: Any) -> np.ndarray:
    """Rows with the columns that the estimator was fitted on."""
    return _validated(estimator, matrix, reset=False, ensure_min_samples=0)


def checked_examples(estimator: BaseEstimator, matrix: Any, labels: Any) -> tuple[np.ndarray, Any]:
    """Rows and their labels. The estimator notes the number and names of the columns."""
    rows, values = _validated(estimator, matrix, labels, ensure_min_samples=2)
    if values.dtype.kind == "f" and type_of_target(values) == "continuous":
        distinct = len(np.unique(values))
        if distinct > max(_MOST_FRACTIONAL_CLASSES, len(values) / 2):
            raise MetaDeltaError(
                f"The labels are continuous, with {distinct} different values. Give classes."
            )
    # NumPy turns a list of text and numbers into text, which would hide the mixture.
    return rows, labels if isinstance(labels, list | tuple) and np.ndim(labels) == 1 else values


def _is_row(item: Any) -> bool:
    if isinstance(item, list | tuple) or len(getattr(item, "shape", ())) == 1:
        return all(isinstance(x, Number | np.bool_) or _is_scalar(x) for x in item[-1:])
    return isinstance(item, Number)


def _is_scalar(item: Any) -> bool:
    return getattr(item, "shape", None) == () and not isinstance(item, str | bytes)


def _validated(estimator: BaseEstimator, matrix: Any, *labels: Any, **options: Any) -> Any:
    matrix = matrix.detach().cpu().float() if hasattr(matrix, "detach") else matrix
    try:
        return validate_data(estimator, matrix, *labels, dtype=np.float32, **options)
    except ValueError as error:
        raise MetaDeltaError(str(error)) from error
