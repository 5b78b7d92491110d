"""Active learning: which unlabelled images to label next."""

import torch

from ..features import Features
from .model import SAME_IMAGE, Model


def suggest(model: Model, features: Features, count: int) -> list[int]:
    """Rows of `features` that are uncertain and unlike each other, the most useful first.

    An image that is one of the labelled examples, or a copy of an earlier choice, is passed over.
    """
    if not len(features):
        return []
    best, second = model.head.probabilities(model.scores(features)).topk(2).values.T
    points = model.points(features)
    distances = model.neighbours(features, 1)[0][:, 0]
    chosen: list[int] = []
    while len(chosen) < count and (distances > SAME_IMAGE).any():
        worth = ((1 - best + second) * distances).where(distances > SAME_IMAGE, -1)
        chosen.append(int(worth.argmax()))
        distances = torch.minimum(distances, (points - points[chosen[-1]]).norm(dim=1))
    return chosen
