"""`metadelta fit`, `add` and `evaluate`: a classifier from the user's own images."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..errors import MetaDeltaError, listing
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
    preset: Annotated[
        str | None,
        Option(help="default, fast, large, scratch, adapted, fsll or ten_samples.", metavar="NAME"),
    ] = None,
    config: options.ConfigFile = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Learn a classifier from a few images of each class."""
    from ..classifier.estimator import FewShotClassifier
    from ..classifier.inputs import as_pictures, labelled
    from ..classifier.settings import stated_time_budget
    from ..system.files import require_new
    from ..system.locks import locked
    from ..system.processes import process_start_time
    from .counting import counting

    require_new(out, overwrite)
    with locked(out):
        require_new(out, overwrite)  # Another command may have written it just now.
        pictures, labels = labelled(examples, None, fewest_classes=2)
        extra = as_pictures(unlabelled) if unlabelled else []
        if unlabelled and not extra:
            raise MetaDeltaError(f"There are no images in {unlabelled}. Leave out --unlabelled.")
        whole = stated_time_budget(config) if time_budget is None else time_budget
        spent = time.time() - process_start_time() + _EXIT_SECONDS
        model = FewShotClassifier(
            preset or "default",
            None if whole is None else whole - spent,
            config=config,
            learner=learner,
            image_size=image_size,
            adapt=adapt,
        )
        with counting("Embedding", len(pictures) + len(extra)) as progress:
            model.fit(pictures, labels, extra, progress=progress)
        model.set_params(time_budget=time_budget).save(out)
    _print_review(model)
    print(f"Wrote {out}")


def add(model: options.ModelFile, examples: Labelled, trust: options.Trust = None) -> None:
    """Teach a model new classes or examples. From a predictions file, it takes the changed rows."""
    from ..classifier.corrections import read_additions
    from ..classifier.estimator import FewShotClassifier
    from ..system.locks import locked
    from .counting import counting

    if not model.is_file():  # Locking would make its folder.
        raise MetaDeltaError(f"There is no model file at {model}. 'metadelta fit' writes one.")
    with locked(model, wait=True):
        classifier = FewShotClassifier.load(model, trust or ())
        pictures, labels = read_additions(classifier.model_, examples)
        with counting("Embedding", len(pictures)) as progress:
            classifier.add(pictures, labels, progress=progress)
        classifier.save(model)
    _print_review(classifier)
    print(f"Added {len(pictures)} images to {model}")


def evaluate(model: options.ModelFile, examples: Labelled, trust: options.Trust = None) -> None:
    """Measure a model on labelled images. Those that it was fitted on are left out."""
    from ..classifier.estimator import FewShotClassifier
    from ..classifier.evaluation import evaluate_unseen
    from ..classifier.inputs import labelled
    from .counting import counting
    from .tables import print_table

    fitted = FewShotClassifier.load(model, trust or ()).model_
    pictures, labels = labelled(examples, None, fewest_classes=1, split="test")
    with counting("Predicting", len(pictures)) as progress:
        outcome = evaluate_unseen(fitted, pictures, labels, progress)
    if not len(truth := outcome.truth):
        raise MetaDeltaError(
            f"The model was fitted on all {len(pictures)} images of {examples}, so they are left "
            "out. Give it labelled images that it has not seen."
        )

    recalls = [
        [label, str(n), _percent(recall)] for label, (n, recall) in outcome.recalls().items()
    ]
    print_table([["Class", "Images", "Recall %"], *recalls])
    if confusions := [[*pair, str(n)] for pair, n in outcome.confusions()[:_MOST_ROWS]]:
        print_table([["Class", "Taken for", "Images"], *confusions])
    levels = [[f"{t:.2f}", *map(_percent, shares)] for t, shares in outcome.by_threshold().items()]
    print_table([["Confidence at least", "Images %", "Accuracy %"], *levels])
    if strangers := sorted(set(truth.tolist()) - set(fitted.classes.astype(str).tolist())):
        print(f"The model does not have these classes, which count as errors:{listing(strangers)}")
    if seen := len(pictures) - len(truth):
        print(f"Left out {seen} images that the model was fitted on.")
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
    if any(c.accuracy is None for c in shown):
        print("A blank accuracy means that no image could be held out. Use 'metadelta evaluate'.")
    if suspects := [
        f"{s.image} is {s.label}, but looks like {s.looks_like}" for s in review.mislabelled
    ]:
        print(f"Perhaps mislabelled:{listing(suspects, _MOST_ROWS)}")
    if copies := [" and ".join(pair) for pair in review.duplicates]:
        print(f"Perhaps copies, which flatter the accuracy:{listing(copies, _MOST_ROWS)}")


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"
