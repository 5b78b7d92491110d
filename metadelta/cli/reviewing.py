"""`metadelta info` and `review`: what a model holds, and what looks wrong in it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..errors import listing
from . import options
from .model_files import reserved_output

if TYPE_CHECKING:
    from ..classifier.model import Model
    from ..classifier.review import ClassReview, ExampleReview, Review

MOST_ROWS = 30


def info(model: options.ModelFile, trust: options.Trust = None) -> None:
    """Show a model's classes, encoders, size and estimated accuracy."""
    from ..classifier.estimator import FewShotClassifier
    from ..classifier.review import review_classes
    from ..classifier.storage import format_version
    from .tables import print_table

    fitted = FewShotClassifier.load(model, trust or (), "cpu").model_
    _print_classes(review_classes(fitted))
    encoders = [
        [
            member.config.encoder,
            ", ".join(str(view.size or fitted.input_shape[-1]) for view in member.views),
            f"{sum(weight.numel() for weight in member.encoder.parameters()):,}",
        ]
        for member in fitted.learner.members.values()
    ]
    print_table([["Encoder", "Sizes", "Parameters"], *encoders])
    for name, value in _facts(fitted).items():
        print(f"{name}: {value}")
    print(f"File: {model.stat().st_size / 1e6:.1f} MB, format version {format_version(model)}")


def review(
    model: options.ModelFile,
    number: Annotated[
        int | None, Option("-n", help="List only so many.", min=1, show_default="all")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write the ranking as a CSV.", show_default="print it")
    ] = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
) -> None:
    """Rank a model's examples by how wrong they look: wrong labels, outliers and copies."""
    from ..classifier.estimator import FewShotClassifier
    from ..classifier.outputs.worklists import REVIEW_HEADER, save_worklist
    from .tables import print_table

    classifier = FewShotClassifier.load(model, trust or (), "cpu")
    with reserved_output(out, overwrite, model, map(Path, classifier.model_.labelled.names)):
        rows = [
            [e.image, str(e.label), "" if e.doubt is None else f"{e.doubt:.3f}", _note(e)]
            for e in classifier.review().examples[:number]
        ]
        if out:
            save_worklist(REVIEW_HEADER, rows, out)
            print(f"Wrote {out}")
        else:
            print_table([["Image", "Class", "Doubt", "Note"], *rows])


def print_review(outcome: "Review") -> None:
    """The summary that follows a change to a model."""
    weakest = sorted(outcome.classes, key=lambda c: 2 if c.accuracy is None else c.accuracy)
    _print_classes(outcome.classes if len(weakest) <= MOST_ROWS else weakest[:MOST_ROWS])
    if len(weakest) > MOST_ROWS:
        print(f"Those are the weakest {MOST_ROWS} of {len(weakest)} classes.")
    if suspects := [
        f"{s.image} is {s.label}, but looks like {s.looks_like}" for s in outcome.mislabelled
    ]:
        print(f"Perhaps mislabelled:{listing(suspects, MOST_ROWS)}")
    if copies := [" and ".join(pair) for pair in outcome.duplicates]:
        print(f"Perhaps copies, which flatter the accuracy:{listing(copies, MOST_ROWS)}")


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def _print_classes(classes: list["ClassReview"]) -> None:
    from .tables import print_table

    rows = [[str(c.label), str(c.images), percent(c.accuracy)] for c in classes]
    print_table([["Class", "Images", "Leave-one-out accuracy %"], *rows])
    if any(c.accuracy is None for c in classes):
        print("A blank accuracy means that no image could be held out. Use 'metadelta evaluate'.")


def _facts(model: "Model") -> dict[str, str]:
    count, side, held_out = len(model.labelled), model.input_shape[-1], model.head.held_out
    right = (held_out.scores.argmax(1) == model.labelled.labels)[held_out.judged].double()
    facts = {
        "Classes": str(len(model.classes)),
        "Examples": f"{count} labelled, {len(model.examples) - count} unlabelled",
        "Input": f"vectors of {side} numbers" if model.takes_vectors else f"images, at {side} px",
        "Decoder": model.learner.decoder.name,
        "Estimated accuracy": "unknown",
        "Calibrated on": "the examples" if len(right) else "no held-out example",
    }
    if len(right):
        facts["Estimated accuracy"] = f"{right.mean():.1%}, of {len(right)} held-out examples"
    if unseen := model.calibration_set:
        known = len(unseen.labelled)
        facts["Calibrated on"] = f"{known} held-out images and {len(unseen) - known} others"
    if trained := int(model.examples.trained_on.sum()):
        facts["An encoder was trained on"] = f"{trained} of the examples"
    return facts


def _note(example: "ExampleReview") -> str:
    notes = ["outlier"] if example.is_outlier else []
    if example.looks_like not in (None, example.label):
        notes.append(f"looks like {example.looks_like}")
    if example.copy_of:
        notes.append(f"copy of {example.copy_of}")
    return "; ".join(notes)
