"""`metadelta.benchmark`."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ..classifier.encoding import reading_shape
from ..classifier.inputs import labelled
from ..config import Config, load_config, stated_settings
from ..data.datasets import Dataset
from ..data.tasks import TaskShape
from ..errors import MetaDeltaError
from ..harness.ingestion.job import MAX_IMAGE_SIZE, MAX_TASKS
from .encoding import baseline_member, choose_learner, describe, embed_once
from .methods import OURS, Choices, build_methods, named_choices
from .results import Benchmark
from .scoring import score_methods
from .tasks import draw_tasks

# Given an activity and its number of images, it yields the function that counts those done.
Counting = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]

_ENCODER_SETTINGS = {"workers", "max_workers"}
_USED_SETTINGS = _ENCODER_SETTINGS | {"decoder", "devices", "precision", "seed"}


def benchmark(
    data: Any,
    labels: Any = None,
    *,
    ways: int = 5,
    shots: int | Iterable[int] = (1, 5),
    queries: int = 15,
    tasks: int = 600,
    skewed: bool = False,
    seed: int | None = None,
    methods: Choices | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    learner: str | Path | None = None,
    encoder: str | nn.Module | None = None,
    image_size: int | None = None,
    progress: Counting = lambda *_: nullcontext(lambda _: None),
) -> Benchmark:
    """Score MetaDelta and published baselines on the same few-shot tasks.

    Args:
        data, labels: Whatever `FewShotClassifier.fit` takes. All the classes are test classes.
            The rows of a matrix are features, and are decoded as they are.
        queries: The number for each class, or their mean if the queries are `skewed`.
        skewed: Draw each task's class proportions from a Dirichlet distribution.
        methods: A list, or a dict by name, of methods' names and of decoders. A function
            (support, labels, query, balanced) is transductive; an `InductiveDecoder` is not.
        preset, config, learner, image_size: As for `FewShotClassifier`.
        encoder: One encoder for every method, in place of the preset's: a timm name, or a module
            from (images, 3, side, side) in [0, 1] to (images, width).

    >>> vectors, classes = np.eye(2).repeat(3, axis=0), list("aaabbb")
    >>> result = benchmark(vectors, classes, ways=2, shots=1, queries=2, methods="protonet")
    >>> result.rows[0][:6]
    ('protonet', 'inductive', 2, 1, 100.0, 0.0)
    """
    file, folder = (Path(path) if path else None for path in (config, learner))
    settings, stated = load_config(preset, file, seed=seed), stated_settings(file)
    if idle := stated - _USED_SETTINGS:
        raise MetaDeltaError(f"{file} sets {min(idle)}, which a benchmark does not use. Remove it.")
    ways, queries = _whole("ways", ways, 2), _whole("queries", queries, 1)
    all_shots = [_whole("shots", n, 1) for n in (shots if isinstance(shots, Iterable) else [shots])]
    if not all_shots:
        raise MetaDeltaError("Give at least one number of shots.")
    tasks = _whole("tasks", tasks, 2, MAX_TASKS)  # One task has no interval.
    seed = _whole("seed", settings.seed, 0, 2**32 - 1)
    if image_size is not None:
        image_size = _whole("image_size", image_size, 16, MAX_IMAGE_SIZE)
    choices = named_choices(methods)
    build_methods(choices, settings.decoder)  # A wrong name is refused before any long work.
    if "decoder" in stated and OURS not in choices.values():
        raise MetaDeltaError(f"{file} sets the decoder of the method {OURS}. Add that method.")

    pictures, classes = labelled(data, labels, fewest_classes=2, split="test")
    name = str(data) if isinstance(data, str | os.PathLike) else "the data"
    # Tasks are drawn from the labels alone, so the files are left blank.
    dataset = Dataset.of(name, [(Path(), str(label)) for label in classes.tolist()])
    drawn = {
        n: draw_tasks(dataset, TaskShape(ways, n, queries), tasks, seed, skewed) for n in all_shots
    }
    is_used = np.zeros(len(pictures), bool)
    for task in (task for own in drawn.values() for task in own):
        is_used[task.rows] = True

    shape = reading_shape(pictures, image_size)
    _require_one_source(settings, stated, preset, folder, encoder, image_size, len(shape) == 1)
    model = choose_learner(settings, folder, encoder, shape, exactly=bool(image_size))
    ours = settings.decoder if "decoder" in stated else model.decoder
    chosen = build_methods(choices, ours)
    baseline = None if all(method.is_ours for method in chosen) else baseline_member(model)
    members = [name for name in model.members if OURS in choices.values() or name == baseline]
    used = [pictures[row] for row in np.flatnonzero(is_used)]
    with progress("Embedding", len(used)) as advance:
        by_member, last_layer = embed_once(model, members, baseline, used, shape, advance)

    position = is_used.cumsum() - 1  # Each image's row among those that were embedded.
    drawn = {
        n: [replace(t, support=position[t.support], query=position[t.query]) for t in own]
        for n, own in drawn.items()
    }
    accuracies = score_methods(
        chosen, drawn, by_member, model.ensemble, last_layer, balanced=not skewed
    )

    sizes = f"{ways * queries} queries, " + ("skewed" if skewed else f"{queries} a class")
    notes = [
        f"Accuracy in percent, with 95% intervals over {tasks} tasks of {sizes}, seed {seed}.",
        "Differences are from the first method of the same setting, on the same tasks.",
    ]
    if OURS in choices.values():
        encoders = ", ".join(describe(model, name, shape) for name in members)
        notes.append(f"MetaDelta: the decoder {ours.name}, on {encoders}.")
    if baseline:
        notes.append(f"Other methods: the last layer of {describe(model, baseline, shape)}.")
    return Benchmark(ways, accuracies, tuple(notes))


def _whole(name: str, value: Any, least: int, most: int | None = None) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= (most or int(value)):
        limit = f"to {most:,}" if most else "up"
        raise MetaDeltaError(f"{name} must be a whole number from {least} {limit}, not {value!r}.")
    return int(value)


def _require_one_source(
    settings: Config,
    stated: set[str],
    preset: str | None,
    learner: Path | None,
    encoder: str | nn.Module | None,
    image_size: int | None,
    are_vectors: bool,
) -> None:
    """Refuse a choice of encoders or sizes that another would override."""
    if encoder is not None and not (isinstance(encoder, str | nn.Module) and encoder != ""):
        raise MetaDeltaError(f"The encoder must be a name or a torch module, not {encoder!r}.")
    # Naming a worker's own code in a config is how a learner that needs it is trusted.
    grants_trust = learner and settings.plugins - {settings.decoder.name}
    sources = {
        "the preset": preset,
        "the config's workers": stated & _ENCODER_SETTINGS and not grants_trust,
        "the learner": learner,
        "the encoder": encoder is not None,
    }
    given = [name for name, value in sources.items() if value]
    if len(given) > 1:
        raise MetaDeltaError(f"Both {given[0]} and {given[1]} choose the encoders. Leave one out.")
    if learner and image_size:
        raise MetaDeltaError(
            "A meta-trained learner keeps its own sizes. Leave out the image size."
        )
    if are_vectors and not learner and (idle := given + (["the image size"] if image_size else [])):
        raise MetaDeltaError(f"Vectors are decoded as they are. Leave out {idle[0]}.")
