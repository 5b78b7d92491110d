"""`metadelta predict`."""

import hashlib
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import MetaDeltaError
from . import options


def predict(
    model: options.ModelFile,
    images: Annotated[list[Path], Argument(help="Image files, or folders to search in depth.")],
    out: Annotated[Path, Option(help="The CSV to write: file, label, confidence.")],
    unknown: Annotated[
        bool, Option("--unknown", help="Answer 'unknown' for images of none of the classes.")
    ] = False,
    sort_into: Annotated[
        Path | None, Option(help="Also copy the images into a folder a class.")
    ] = None,
    link: Annotated[bool, Option("--link", help="Sort with symbolic links, not copies.")] = False,
    review_below: Annotated[
        float, Option(help="Sort less confident images into '_review'.", min=0, max=1)
    ] = 0.7,
    gallery: Annotated[
        Path | None, Option(help="Also write a page of the least confident.")
    ] = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
) -> None:
    """Classify images. Run an interrupted command again, and it carries on where it stopped."""
    from ..classifier.outputs.gallery import render_gallery
    from ..classifier.outputs.predictions import (
        UNKNOWN,
        UNREADABLE,
        predictions_file,
        read_predictions,
    )
    from ..classifier.outputs.sorting import sort_images
    from ..classifier.storage import load_model
    from ..data.io.folders import find_images
    from ..system.files import require_new, write_text
    from .counting import counting

    for path in filter(None, (out, gallery)):
        require_new(path, overwrite)
    if not (total := sum(1 for _ in find_images(images, skip=sort_into))):
        raise MetaDeltaError(f"There are no images in {', '.join(map(str, images))}.")
    fitted, _ = load_model(model, trust or ())
    labels = [str(label) for label in fitted.classes]
    if unknown and UNKNOWN in labels:
        raise MetaDeltaError(
            f"The model has a class named {UNKNOWN!r}, so --unknown would be unclear."
        )

    # Only the same model, images and options may carry on from an interrupted job's rows.
    inputs = [path.resolve() for path in (model, *images)]
    job = hashlib.sha256(repr((inputs, model.stat().st_mtime_ns, unknown)).encode()).hexdigest()[:8]
    with counting("Predicting", total) as progress:
        files = find_images(images, skip=sort_into)
        with predictions_file(fitted, files, out, job, unknown, progress, _complain) as rows:
            if sort_into:
                sort_images(
                    read_predictions(rows, out.parent), labels, sort_into, review_below, link
                )
            if gallery:
                write_text(gallery, render_gallery(fitted, read_predictions(rows, out.parent)))

    counts = Counter(prediction.label for prediction in read_predictions(out, out.parent))
    commonest = ", ".join(f"{count} {label}" for label, count in counts.most_common(10))
    print(f"Wrote {out}: {commonest}{', ...' * (len(counts) > 10)}")
    if counts[UNREADABLE]:
        raise MetaDeltaError(
            f"{counts[UNREADABLE]} images could not be read. They are marked in {out}."
        )


def _complain(problem: str) -> None:
    print(problem, file=sys.stderr)
