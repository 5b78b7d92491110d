"""`metadelta fit`, `add` and `evaluate`: a classifier from the user's own images."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..errors import listing
from . import options

if TYPE_CHECKING:
    from ..classifier.estimator import FewShotClassifier

Labelled = Annotated[
    Path, Argument(help="A folder of class folders, or a CSV with the columns file and label.")
]

_EXIT_SECONDS = 1.5
_MOST_ROWS = 30


def fit(
    examples: Labelled,
    out: Annotated[Path, Option(help="The model file to write.")],
    unlabelled: Annotated[
        Path | None, Option(help="A folder of more images, of these classes.")
    ] = None,
    learner: Annotated[Path | None, Option(help="Start from a meta-trained learner.")] = None,
    image_size: Annotated[
        int | None,
        Option(help="The side at which images are seen.", show_default="each encoder's best"),
    ] = None,
    adapt: Annotated[
        str | None,
        Option(help="Train the encoders by histogram, prototypical, contrastive or classes."),
    ] = None,
    time_budget: Annotated[
        float | None, Option(help="Seconds from start to exit.", metavar="SECONDS")
    ] = None,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Learn a classifier from a few images of each class."""
    from ..classifier.estimator import FewShotClassifier
    from ..classifier.inputs import as_pictures, labelled
    from ..system.files import require_new
    from ..system.processes import process_start_time
    from .counting import counting

    require_new(out, overwrite)
    pictures, labels = labelled(examples, None, fewest_classes=2)
    extra = as_pictures(unlabelled) if unlabelled else []
    if time_budget is not None:
        time_budget -= time.time() - process_start_time() + _EXIT_SECONDS
    model = FewShotClassifier(
        preset or "default",
        time_budget,
        config=config,
        learner=learner,
        image_size=image_size,
        adapt=adapt,
    )
    with counting("Embedding", len(pictures) + len(extra)) as progress:
        model.fit(pictures, labels, extra, progress=progress)
    model.save(out)
    _print_review(model)
    print(f"Wrote {out}")


def add(model: options.ModelFile, examples: Labelled, trust: options.Trust = None) -> None:
    """Teach a model new classes or examples. From a predictions file, it takes the changed rows."""
    from ..classifier.corrections import read_additions
    from ..classifier.estimator import FewShotClassifier
    from .counting import counting

    classifier = FewShotClassifier.load(model, trust or ())
    pictures, labels = read_additions(classifier.model_, examples)
    with counting("Embedding", len(pictures)) as progress:
        classifier.add(pictures, labels, progress=progress)
    classifier.save(model)
    _print_review(classifier)
    print(f"Added {len(pictures)} images to {model}")


def evaluate(model: options.ModelFile, examples: Labelled, trust: options.Trust = None) -> None:
    """Measure a model on labelled images that it has not seen."""
    import numpy as np

    from ..classifier.estimator import FewShotClassifier
    from ..classifier.evaluation import Evaluation
    from ..classifier.inputs import labelled, like_classes
    from .counting import counting
    from .tables import print_table

    classifier = FewShotClassifier.load(model, trust or ())
    pictures, labels = labelled(examples, None, fewest_classes=1)
    classes, truth = (
        classifier.classes_.astype(str),
        like_classes(labels, classifier.classes_).astype(str),
    )
    best, confidence = [], []
    with counting("Predicting", len(pictures)) as progress:
        for answers in classifier.model_.answer_all(pictures, progress):
            best.append(answers.probabilities.argmax(1))
            confidence.append(answers.probabilities.max(1))
    outcome = Evaluation(truth, classes[np.concatenate(best)], np.concatenate(confidence))

    recalls = [
        [label, str(n), _percent(recall)] for label, (n, recall) in outcome.recalls().items()
    ]
    print_table([["Class", "Images", "Recall %"], *recalls])
    if confusions := [[*pair, str(n)] for pair, n in outcome.confusions()[:_MOST_ROWS]]:
        print_table([["Class", "Taken for", "Images"], *confusions])
    levels = [[f"{t:.2f}", *map(_percent, shares)] for t, shares in outcome.by_threshold().items()]
    print_table([["Confidence at least", "Images %", "Accuracy %"], *levels])
    if strangers := sorted(set(truth.tolist()) - set(classes.tolist())):
        print(f"The model does not have these classes, which count as errors:{listing(strangers)}")
    print(f"Accuracy: {_percent(outcome.right.mean())}% of {len(truth)} images")


def _print_review(model: "FewShotClassifier") -> None:
    from .tables import print_table

    review = model.review()
    weakest = sorted(review.classes, key=lambda c: 2 if c.accuracy is None else c.accuracy)
    shown = review.classes if len(weakest) <= _MOST_ROWS else weakest[:_MOST_ROWS]
    rows = [[str(c.label), str(c.images), _percent(c.accuracy)] for c in shown]
    print_table([["Class", "Images", "Leave-one-out accuracy %"], *rows])
    if len(shown) < len(weakest):
        print(f"Those are the weakest {len(shown)} of {len(weakest)} classes.")
    if suspects := [
        f"{s.image} is {s.label}, but looks like {s.looks_like}" for s in review.mislabelled
    ]:
        print(f"Perhaps mislabelled:{listing(suspects, _MOST_ROWS)}")
    if copies := [" and ".join(pair) for pair in review.duplicates]:
        print(f"Perhaps copies, which flatter the accuracy:{listing(copies, _MOST_ROWS)}")


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"
