"""From images to the server's answers."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch

from ..classifier.estimator import FewShotClassifier
from ..classifier.examples import embed
from ..classifier.model import Answers, Model, Neighbour
from ..features import Features
from .images import holds_image
from .schemas import Example, Guess, Prediction


@dataclass(frozen=True)
class Query:
    file: str
    top: int  # How many of the likeliest classes to give.
    nearest: int  # How many of the nearest examples to give.


@dataclass(frozen=True)
class Job:
    query: Query
    classifier: FewShotClassifier  # The one at the time of the request. Teaching replaces it.
    pixels: np.ndarray  # In uint8, of that classifier's input shape.


def predict_batch(batch: Sequence[Job]) -> list[Prediction]:
    predictions = []
    for classifier, group in groupby(batch, lambda job: job.classifier):
        jobs = list(group)
        pixels = torch.from_numpy(np.stack([job.pixels for job in jobs]))
        model, queries = classifier.model_, [job.query for job in jobs]
        if any(query.nearest for query in queries):  # Finding those takes every encoder.
            predictions += predict_embedded(classifier, queries, embed(model.learner, pixels))
        else:
            predictions += _predictions(model, queries, model.answer(pixels), [[]] * len(jobs))
    return predictions


def predict_embedded(
    classifier: FewShotClassifier, queries: Sequence[Query], features: Features
) -> list[Prediction]:
    model, most = classifier.model_, max(query.nearest for query in queries)
    neighbours = model.nearest(features, most) if most else [[]] * len(queries)
    return _predictions(model, queries, model.answer_embedded(features), neighbours)


def _predictions(
    model: Model, queries: Sequence[Query], answers: Answers, neighbours: list[list[Neighbour]]
) -> list[Prediction]:
    labels = model.classes.tolist()
    predictions = []
    for row, query in enumerate(queries):
        probabilities = answers.probabilities[row]
        columns = np.argsort(-probabilities, kind="stable")[: query.top]
        top = [Guess(labels[column], float(probabilities[column])) for column in columns]
        nearest = [_example(neighbour) for neighbour in neighbours[row][: query.nearest]]
        unknown = bool(answers.unknown[row])
        predictions.append(
            Prediction(query.file, top[0].label, top[0].confidence, unknown, top, nearest)
        )
    return predictions


def example_file(model: Model, example_id: str) -> Path | None:
    """The file of one of the model's examples, unless it has moved or holds another image."""
    for name, key in zip(model.labelled.names, model.labelled.keys, strict=True):
        if _id_of(name) == example_id and holds_image(Path(name), key, model.input_shape[-1]):
            return Path(name)
    return None


def _example(neighbour: Neighbour) -> Example:
    image = f"/examples/{_id_of(neighbour.image)}"
    return Example(Path(neighbour.image).name, neighbour.label, neighbour.distance, image)


def _id_of(name: str) -> str:
    """Clients learn no folder's name, and cannot name a file themselves."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:24]
