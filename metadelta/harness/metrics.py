"""The official metrics, and intervals for their means."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit


def task_metrics(truth: np.ndarray, predictions: np.ndarray, ways: int | None) -> dict[str, float]:
    """Predictions are labels, or a row of scores each. Means are over the labels that occur."""
    predicted = predictions.argmax(1) if predictions.ndim == 2 else predictions
    labels, ids = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
    true_ids, predicted_ids = np.split(ids, 2)
    hits, actual, claimed = (
        np.bincount(part, minlength=len(labels))
        for part in (true_ids[true_ids == predicted_ids], true_ids, predicted_ids)
    )
    recall = np.mean(hits / np.maximum(actual, 1))
    metrics = {"normalized_accuracy": (recall - 1 / ways) / (1 - 1 / ways)} if ways else {}
    metrics |= {
        "accuracy": hits.sum() / len(truth),
        "macro_f1_score": np.mean(2 * hits / (actual + claimed)),
        "macro_precision": np.mean(hits / np.maximum(claimed, 1)),
        "macro_recall": recall,
    }
    return {name: float(value) for name, value in metrics.items()}


def mean_and_interval(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """The mean, and half the width of its 95% interval by Student's t."""
    count = len(values)
    error = np.std(values, ddof=1) / count**0.5 * stdtrit(count - 1, 0.975) if count > 1 else 0
    return float(np.mean(values)), float(error)
