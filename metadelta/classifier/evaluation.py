"""How well a model does on labelled images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support, roc_auc_score

from ..data.io.images import Picture
from ..errors import MetaDeltaError
from .examples import Progress, keys_of
from .inputs import like_classes, names_of
from .model import Model

THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)

_BINS = 15


@dataclass(frozen=True)
class Rejection:
    """How well `unknown` tells the model's classes from other things."""

    others: int
    auroc: float
    known_rejected: float  # Shares, at the model's threshold.
    others_rejected: float


@dataclass(frozen=True)
class Evaluation:
    """A row for each image that counts. Labels are text."""

    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    images: list[str] = field(default_factory=list)
    rejection: Rejection | None = None
    fitted_on: int = 0  # So many more images were left out.
    calibrated_on: int = 0  # So many of the images flatter the confidence and the threshold.

    @property
    def right(self) -> np.ndarray:
        return self.truth == self.predicted

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy."""
        bounds = binomtest(int(self.right.sum()), len(self.truth)).proportion_ci(method="wilson")
        return float(bounds.low), float(bounds.high)

    def by_class(self) -> list[dict[str, Any]]:
        """Each label that is true or predicted. A share of no images is None."""
        labels = np.union1d(self.truth, self.predicted)
        *shares, counts = precision_recall_fscore_support(
            self.truth, self.predicted, labels=labels, zero_division=np.nan
        )
        return [
            {"label": label, "images": int(count)}
            | {
                name: None if np.isnan(share) else float(share)
                for name, share in zip(("precision", "recall", "f1"), own, strict=True)
            }
            for label, count, *own in zip(labels.tolist(), counts, *shares, strict=True)
        ]

    def confusion_matrix(self) -> np.ndarray:
        """Rows are true and columns are predicted, both in the order of `by_class`."""
        labels = np.union1d(self.truth, self.predicted)
        if len(labels) == 1:  # scikit-learn would warn of it.
            return np.array([[len(self.truth)]])
        return confusion_matrix(self.truth, self.predicted, labels=labels)

    def confusions(self) -> list[tuple[tuple[str, str], int]]:
        """(true, predicted) pairs, the commonest first."""
        wrong = ~self.right
        return Counter(
            zip(self.truth[wrong].tolist(), self.predicted[wrong].tolist(), strict=True)
        ).most_common()

    def mistakes(self) -> list[dict[str, Any]]:
        """The wrong answers, the most confident first."""
        rows = np.flatnonzero(~self.right)
        return [
            {
                "image": self.images[row],
                "label": str(self.truth[row]),
                "predicted": str(self.predicted[row]),
                "confidence": float(self.confidence[row]),
            }
            for row in rows[np.argsort(-self.confidence[rows], kind="stable")]
        ]

    def by_threshold(self) -> dict[float, tuple[float, float]]:
        """The share of images at least this confident, and the accuracy among them."""
        kept = {threshold: self.confidence >= threshold for threshold in THRESHOLDS}
        return {t: (rows.mean(), self.right[rows].mean()) for t, rows in kept.items() if rows.any()}

    def reliability(self) -> list[dict[str, float]]:
        """For each bin of confidence that has images: their number, confidence and accuracy."""
        which = np.minimum((self.confidence * _BINS).astype(int), _BINS - 1)
        return [
            {
                "images": int(rows.sum()),
                "confidence": float(self.confidence[rows].mean()),
                "accuracy": float(self.right[rows].mean()),
            }
            for rows in (which == number for number in np.unique(which))
        ]

    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy, over the bins of `reliability`."""
        gaps = (b["images"] * abs(b["confidence"] - b["accuracy"]) for b in self.reliability())
        return sum(gaps) / len(self.truth)


@dataclass(frozen=True)
class _Outcomes:
    """For those of some images that the model was not fitted on."""

    rows: np.ndarray
    best: np.ndarray
    confidence: np.ndarray
    familiarity: np.ndarray
    unknown: np.ndarray
    calibrated_on: np.ndarray


def evaluate_unseen(
    model: Model,
    pictures: Sequence[Picture],
    labels: np.ndarray,
    others: Sequence[Picture],
    progress: Progress,
) -> Evaluation:
    """Measure a model on the images that it was not fitted on. `others` are of no class."""
    truth, classes = like_classes(labels, model.classes).astype(str), model.classes.astype(str)
    own = _outcomes(model, pictures, progress, "images")
    truth, parts, rejection = truth[own.rows], [own], None
    if others:
        if not (known := np.isin(truth, classes)).any():
            raise MetaDeltaError("Rejection is scored against images of the model's own classes.")
        parts.append(other := _outcomes(model, others, progress, "images of other things"))
        familiarity = np.concatenate([own.familiarity[known], other.familiarity])
        rejection = Rejection(
            len(other.rows),
            float(roc_auc_score(np.arange(len(familiarity)) < known.sum(), familiarity)),
            float(own.unknown[known].mean()),
            float(other.unknown.mean()),
        )
    names = names_of(pictures)
    return Evaluation(
        truth,
        classes[own.best],
        own.confidence,
        [names[row] for row in own.rows],
        rejection,
        fitted_on=len(pictures) + len(others) - sum(len(part.rows) for part in parts),
        calibrated_on=sum(int(part.calibrated_on.sum()) for part in parts),
    )


def _outcomes(
    model: Model, pictures: Sequence[Picture], progress: Progress, kind: str
) -> _Outcomes:
    fitted_on = set(model.labelled.keys)
    calibrated_on = set(model.calibration_set.keys if model.calibration_set else ())
    keys, columns = [], []
    for pixels in model.read(pictures):
        keys += (own := keys_of(pixels))
        answers = model.answer(pixels[np.array([key not in fitted_on for key in own])])
        best, confidence = answers.probabilities.argmax(1), answers.probabilities.max(1)
        columns.append((best, confidence, answers.familiarity, answers.unknown))
        progress(len(pixels))
    if not (rows := [row for row, key in enumerate(keys) if key not in fitted_on]):
        raise MetaDeltaError(
            f"The model was fitted on all {len(pictures)} {kind}, so they are left out. "
            "Give it some that it has not seen."
        )
    best, confidence, familiarity, unknown = map(np.concatenate, zip(*columns, strict=True))
    was_used = np.array([keys[row] in calibrated_on for row in rows])
    return _Outcomes(np.array(rows), best, confidence, familiarity, unknown, was_used)
