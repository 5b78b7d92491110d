"""`metadelta edit`, `calibrate` and `suggest`: making a fitted model better."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from ..errors import MetaDeltaError
from . import options
from .model_files import changing, reserved_output
from .reviewing import info, print_review, review


class _RenamesInPairs(TyperCommand):
    """Typer has no repeated option of two values, so each value gets a `--rename` of its own."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        spread, rest = [], iter(arguments)
        for argument in rest:
            if argument == "--rename":
                pair = list(islice(rest, 2))
                spread += [f"--rename={name}" for name in pair] or [argument]
            else:
                spread.append(argument)
        return super().parse_args(context, spread)


def edit(
    model: options.ModelFile,
    rename: Annotated[
        list[str] | None,
        Option(help="Rename a class. A name that exists merges the two.", metavar="OLD NEW"),
    ] = None,
    remove: Annotated[list[str] | None, Option(help="Remove a class.", metavar="CLASS")] = None,
    forget: Annotated[
        list[Path] | None,
        Option(help="Remove one example, as 'review' names it.", metavar="IMAGE", readable=False),
    ] = None,
    out: options.ModelOut = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
    device: options.Device = None,
) -> None:
    """Rename, merge or remove classes, and forget examples. Each option may be repeated."""
    if not (rename or remove or forget):
        raise MetaDeltaError("There is nothing to do. Give --rename, --remove or --forget.")
    old, new = (rename or [])[::2], (rename or [])[1::2]
    if len(old) != len(new):
        raise MetaDeltaError("--rename needs two names: the old one and the new one.")
    if len(set(old)) < len(old):
        raise MetaDeltaError("--rename is given twice for one class. Keep one.")
    with changing(model, out, overwrite, trust, device) as classifier:
        classes = {str(label): label for label in classifier.classes_.tolist()}
        if remove or forget:
            classifier.remove([classes.get(name, name) for name in remove or ()], forget or ())
        if rename:
            labels = _like_classes(new, classifier.classes_)
            classifier.rename(dict(zip((classes.get(n, n) for n in old), labels, strict=True)))
    print_review(classifier.review())
    print(f"Wrote {out or model}")


def calibrate(
    model: options.ModelFile,
    examples: options.Labelled,
    others: options.Others = None,
    out: options.ModelOut = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
    device: options.Device = None,
) -> None:
    """Fit a model's confidence and its threshold for 'unknown' on held-out images."""
    from ..classifier.inputs import as_pictures, labelled
    from .counting import counting

    with changing(model, out, overwrite, trust, device) as classifier:
        pictures, labels = labelled(examples, None, fewest_classes=1, split="test")
        strangers = as_pictures(others) if others else None
        total = len(pictures) + len(strangers or ())
        with counting("Embedding", total) as progress:
            classifier.calibrate(pictures, labels, strangers, progress=progress)
    unseen = classifier.model_.calibration_set
    assert unseen
    if total > len(unseen):
        print(f"Left out {total - len(unseen)} images that the model was fitted on.")
    rejected, known = next(classifier.answers(unseen.features)).unknown, unseen.labels.numpy() >= 0
    for kind, rows in (("labelled images", known), ("others", ~known)):
        if rows.any():
            print(f"'unknown' rejects {rejected[rows].sum()} of the {rows.sum()} {kind}.")
    print(f"Wrote {out or model}")


def suggest(
    model: options.ModelFile,
    folder: Annotated[Path, Argument(help="A folder of unlabelled images, searched in depth.")],
    number: Annotated[int, Option("-n", help="How many to suggest.", min=1, max=1000)] = 20,
    out: Annotated[
        Path | None, Option(help="The CSV to write: file, label, guess.", show_default="print it")
    ] = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
    device: options.Device = None,
) -> None:
    """Choose the images to label next. Fill in the CSV's labels, and give it to 'add'."""
    from ..classifier.estimator import FewShotClassifier
    from ..classifier.outputs.worklists import SUGGESTIONS_HEADER, as_worklist, save_worklist
    from ..data.io.folders import find_images
    from .counting import counting

    if not (files := list(find_images([folder]))):
        raise MetaDeltaError(f"There are no images in {folder}.")
    with reserved_output(out, overwrite, model, files):
        classifier = FewShotClassifier.load(model, trust or (), device)
        with counting("Embedding", len(files)) as progress:
            report = partial(print, file=sys.stderr)
            files, features = classifier.model_.embed_readable(files, progress, report)
        if not (chosen := classifier.suggest(features, number)):
            raise MetaDeltaError(f"{folder} has no readable image that is new to the model.")
        guesses = classifier.predict(features[chosen]).tolist()
        # The labels are left empty, so that no guess is learnt without being looked at.
        rows = [[str(files[row]), "", str(g)] for row, g in zip(chosen, guesses, strict=True)]
        if out:
            save_worklist(SUGGESTIONS_HEADER, rows, out)
            print(f"Wrote {len(rows)} images to {out}. Fill in labels, and 'metadelta add' it.")
        else:
            sys.stdout.buffer.write(
                as_worklist(SUGGESTIONS_HEADER, rows, Path()).encode(errors="surrogateescape")
            )


def _like_classes(names: list[str], classes: Any) -> list[Any]:
    """New names that are all numbers stay numbers in a model whose classes are."""
    import numpy as np

    from ..classifier.inputs import like_classes

    with suppress(MetaDeltaError):
        if classes.dtype.kind != "U":
            return list(like_classes(np.array(names), classes).tolist())
    return names


# Each with the class that parses its arguments.
COMMANDS: list[tuple[Callable[..., None], type[TyperCommand]]] = [
    (info, TyperCommand),
    (review, TyperCommand),
    (edit, _RenamesInPairs),
    (suggest, TyperCommand),
    (calibrate, TyperCommand),
]
