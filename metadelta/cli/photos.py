"""`metadelta fit`, `add` and `evaluate`: a classifier from the user's own images."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..errors import MetaDeltaError, listing
from . import options
from .model_files import changing, reserved_output
from .reviewing import MOST_ROWS, percent, print_review

if TYPE_CHECKING:
    from ..classifier.evaluation import Evaluation

_EXIT_SECONDS = 1.5


def fit(
    examples: options.Labelled,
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
    device: options.Device = None,
) -> None:
    """Learn a classifier from a few images of each class."""
    from ..classifier.estimator import FewShotClassifier
    from ..classifier.inputs import as_pictures, labelled
    from ..classifier.outputs.destinations import reserved
    from ..classifier.settings import stated_time_budget
    from ..system.processes import process_start_time
    from .counting import counting

    with reserved([out], None, overwrite):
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
            device=device,
        )
        with counting("Embedding", len(pictures) + len(extra)) as progress:
            model.fit(pictures, labels, extra, progress=progress)
        model.set_params(time_budget=time_budget).save(out)
    print_review(model.review())
    print(f"Wrote {out}")


def add(
    model: options.ModelFile,
    examples: options.Labelled,
    out: options.ModelOut = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
    device: options.Device = None,
) -> None:
    """Teach a model new classes or examples. From a predictions file, it takes the changed rows."""
    from ..classifier.corrections import read_additions
    from .counting import counting

    with changing(model, out, overwrite, trust, device) as classifier:
        pictures, labels = read_additions(classifier.model_, examples)
        with counting("Embedding", len(pictures)) as progress:
            classifier.add(pictures, labels, progress=progress)
    print_review(classifier.review())
    print(f"Added {len(pictures)} images to {out or model}")


def evaluate(
    model: options.ModelFile,
    examples: options.Labelled,
    others: options.Others = None,
    out: Annotated[
        Path | None, Option(help="Also write the results, as FILE.json or a page FILE.html.")
    ] = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
    device: options.Device = None,
) -> None:
    """Measure a model on labelled images. Those that it was fitted on are left out."""
    from ..classifier.estimator import FewShotClassifier
    from ..classifier.inputs import as_pictures, labelled
    from ..classifier.outputs.evaluation import require_known_kind, write_evaluation
    from .counting import counting

    if out:
        require_known_kind(out)
    classifier = FewShotClassifier.load(model, trust or (), device)
    pictures, labels = labelled(examples, None, fewest_classes=1, split="test")
    strangers = as_pictures(others) if others else None
    with reserved_output(out, overwrite, model, [examples, *pictures, *(strangers or ())]):
        with counting("Predicting", len(pictures) + len(strangers or ())) as progress:
            outcome = classifier.evaluate(pictures, labels, strangers, progress=progress)
        _print_evaluation(outcome, set(classifier.classes_.astype(str).tolist()))
        if out:
            write_evaluation(classifier.model_, outcome, out)
            print(f"Wrote {out}")


def _print_evaluation(outcome: "Evaluation", classes: set[str]) -> None:
    from .tables import print_table

    rows = [
        [c["label"], str(c["images"]), *(percent(c[key]) for key in ("recall", "precision", "f1"))]
        for c in outcome.by_class()
    ]
    print_table([["Class", "Images", "Recall %", "Precision %", "F1 %"], *rows])
    if confusions := [[*pair, str(n)] for pair, n in outcome.confusions()[:MOST_ROWS]]:
        print_table([["Class", "Taken for", "Images"], *confusions])
    levels = [[f"{t:.2f}", *map(percent, shares)] for t, shares in outcome.by_threshold().items()]
    print_table([["Confidence at least", "Images %", "Accuracy %"], *levels])
    if wrong := ["{image} is {label}, not {predicted}".format(**m) for m in outcome.mistakes()]:
        print(f"Wrong, the most confident first:{listing(wrong)}")
    if strangers := sorted(set(outcome.truth.tolist()) - classes):
        print(f"The model does not have these classes, which count as errors:{listing(strangers)}")
    if outcome.fitted_on:
        print(f"Left out {outcome.fitted_on} images that the model was fitted on.")
    if outcome.calibrated_on:
        print(f"It was calibrated on {outcome.calibrated_on} of the images, which flatters it.")
    if rejection := outcome.rejection:
        print(
            f"'unknown' rejects {percent(rejection.others_rejected)}% of the others and "
            f"{percent(rejection.known_rejected)}% of the known. AUROC: {rejection.auroc:.3f}"
        )
    low, high = map(percent, outcome.interval())
    print(
        f"Accuracy: {percent(outcome.accuracy)}% of {len(outcome.truth)} images "
        f"(95% interval: {low} to {high})"
    )
