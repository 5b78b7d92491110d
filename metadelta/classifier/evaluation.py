"""How well a model does on labelled images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.io.chunks import read_all
from ..data.io.images import Picture
from .examples import Progress
from .inputs import like_classes
from .model import Model

THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)

_BINS = 15


@dataclass(frozen=True)
class Evaluation:
    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray

    @property
    def right(self) -> np.ndarray:
        return self.truth == self.predicted

    def recalls(self) -> dict[str, tuple[int, float]]:
        """Each class's number of images, and the share of them that was recognised."""
        counts, hits = Counter(self.truth.tolist()), Counter(self.truth[self.right].tolist())
        return {label: (counts[label], hits[label] / counts[label]) for label in sorted(counts)}

    def confusions(self) -> list[tuple[tuple[str, str], int]]:
        """(true, predicted) pairs, the commonest first."""
        wrong = ~self.right
        return Counter(
            zip(self.truth[wrong].tolist(), self.predicted[wrong].tolist(), strict=True)
        ).most_common()

    def by_threshold(self) -> dict[float, tuple[float, float]]:
        """The share of images at least this confident, and the accuracy among them."""
        kept = {threshold: self.confidence >= threshold for threshold in THRESHOLDS}
        return {t: (rows.mean(), self.right[rows].mean()) for t, rows in kept.items() if rows.any()}

    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy, over bins of confidence."""
        which = np.minimum((self.confidence * _BINS).astype(int), _BINS - 1)
        return float(np.abs(np.bincount(which, self.confidence - self.right)).sum() / len(which))


def evaluate_unseen(
    model: Model, pictures: Sequence[Picture], labels: np.ndarray, progress: Progress
) -> Evaluation:
    """Measure a model on those of the images that it was not fitted on. Labels become text."""
    truth = like_classes(labels, model.classes).astype(str)
    unseen, best, confidence = [], [], []
    for pixels in read_all(pictures, model.input_shape):
        unseen.append(~model.was_fitted_on(pixels))
        probabilities = model.answer(pixels[unseen[-1]]).probabilities
        best.append(probabilities.argmax(1))
        confidence.append(probabilities.max(1))
        progress(len(pixels))
    predicted = model.classes.astype(str)[np.concatenate(best)]
    return Evaluation(truth[np.concatenate(unseen)], predicted, np.concatenate(confidence))
