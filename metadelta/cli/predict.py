"""`metadelta predict`."""

import io
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .. import __version__
from ..errors import MetaDeltaError
from ..export import is_exported
from . import options

if TYPE_CHECKING:
    from ..classifier.model import Model
    from ..classifier.outputs.predictions import Answerer

_REVIEW_BELOW = 0.7


def predict(
    model: Annotated[Path, Argument(help="A file from 'metadelta fit' or 'metadelta export'.")],
    images: Annotated[list[Path], Argument(help="Image files, or folders to search in depth.")],
    out: Annotated[
        Path | None,
        Option(help="The CSV to write: file, label, confidence.", show_default="print it"),
    ] = None,
    top: Annotated[
        int, Option(help="Give the K likeliest labels of each image.", min=1, metavar="K")
    ] = 1,
    unknown: Annotated[
        bool,
        Option(
            "--unknown", help="Answer 'unknown' for images of none of the classes, with a score."
        ),
    ] = False,
    sort_into: Annotated[
        Path | None, Option(help="Also copy the images into a folder for each class.")
    ] = None,
    link: Annotated[bool, Option("--link", help="Sort with symbolic links, not copies.")] = False,
    review_below: Annotated[
        float | None,
        Option(
            help="Sort less confident images into '_review'.",
            min=0,
            max=1,
            show_default=str(_REVIEW_BELOW),
        ),
    ] = None,
    gallery: Annotated[
        Path | None, Option(help="Also write a page of the least confident.")
    ] = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
    device: options.Device = None,
) -> None:
    """Classify images. With --out, an interrupted command carries on when it is run again."""
    out = None if out == Path("-") else out
    if not sort_into and (link or review_below is not None):
        option = "--link" if link else "--review-below"
        raise MetaDeltaError(f"{option} has no effect without --sort-into. Add that, or drop it.")
    if overwrite and not (out or gallery):
        raise MetaDeltaError("--overwrite has no effect without --out FILE or --gallery. Drop it.")
    if is_exported(model):
        _refuse_for_exported(model, gallery, trust, device)

    from ..classifier.outputs.destinations import require_apart, reserved
    from ..classifier.outputs.predictions import UNKNOWN, CsvWriter, predict_files, save_csv
    from ..classifier.outputs.resuming import resumable_log, temporary_log
    from ..classifier.outputs.sorting import sort_images
    from ..data.io.folders import PassedOverWarning, find_images
    from ..system.files import content_digest
    from .counting import counting

    files = partial(find_images, images, skip=sort_into)  # Searched again, to keep memory flat.
    outputs = [path for path in (out, gallery) if path]
    if not (total := sum(1 for _ in files())):
        raise MetaDeltaError(f"There are no images in {', '.join(map(str, images))}.")

    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("ignore", PassedOverWarning)  # The first search has named them.
        require_apart(outputs, sort_into, model, files())
        stack.enter_context(reserved(outputs, sort_into, overwrite))
        # Taken before loading, so that an old model's answers never count as its replacement's.
        model_digest = content_digest([model]) if out and model.is_file() else ""
        answerer, saved = _load(model, trust or (), device)
        labels = answerer.labels
        if unknown and UNKNOWN in labels:
            raise MetaDeltaError(
                f"The model has a class named {UNKNOWN!r}, so --unknown would be unclear."
            )
        top = min(top, len(labels))
        if out:
            code_digest = content_digest(_source_files(trust or ()))
            job = f"{__version__} {model_digest} {code_digest} {top=} {unknown=}"
            log = stack.enter_context(resumable_log(out, job, afresh=overwrite))
        else:
            log = stack.enter_context(temporary_log())
            _print_as_csv_file()
        if log.resumes:
            _note("Resuming an interrupted command. Add --overwrite to start afresh.")

        answer = partial(predict_files, answerer, top=top, reject_unknown=unknown, on_error=_note)
        with counting("Predicting", total) as progress:
            printer = None if out else CsvWriter(sys.stdout, Path(), top, with_score=unknown)
            for prediction in log.record(files(), answer):
                if printer:
                    printer.write(prediction)
                progress(1)
        if log.resumes:
            _note(f"Resumed: {log.reused} of {total} images were already answered.")
        if sort_into:
            threshold = _REVIEW_BELOW if review_below is None else review_below
            sort_images(log, labels, sort_into, threshold, link)
        if gallery and saved:
            from ..classifier.outputs.gallery import write_gallery

            write_gallery(saved, log, gallery)
        if out:  # Last, so that a command that fails earlier can be run again as it is.
            save_csv(log, out, top, with_score=unknown)
            print(f"Wrote {out}: {_summary(prediction.label for prediction in log)}")
        unreadable = sum(not prediction.readable for prediction in log)
    if unreadable:
        raise MetaDeltaError(
            f"{unreadable} images could not be read. They are marked in {out or 'the output'}."
        )


def _refuse_for_exported(
    file: Path, gallery: Path | None, trust: list[str] | None, device: str | None
) -> None:
    if gallery:
        raise MetaDeltaError(f"--gallery shows the examples, which {file} lacks. Give the model.")
    if trust:
        raise MetaDeltaError(f"--trust has no effect, since {file} names no code. Drop it.")
    if device not in (None, "cpu"):
        raise MetaDeltaError(f"{file} runs on the CPU. Drop --device, or give the model.")


def _load(
    path: Path, trusted: Sequence[str], device: str | None
) -> tuple["Answerer", "Model | None"]:
    """Return what answers, and the whole model unless the file is an exported one."""
    from ..classifier.outputs.predictions import Answerer

    if is_exported(path):
        from ..export.running import load_exported

        exported = load_exported(path)
        return Answerer(exported.classes, exported.input_shape, exported.answer), None

    import torch

    from ..classifier.storage import load_model  # FewShotClassifier would import scikit-learn.

    model, _ = load_model(path, trusted, device)
    return Answerer(
        model.classes,
        model.input_shape,
        lambda pixels: model.answer(torch.from_numpy(pixels)),
        model.learner.embedder.chunk_size,
    ), model


def _source_files(trusted: Sequence[str]) -> list[Path]:
    """Return the files of the user's own modules that the model has imported."""
    modules = (sys.modules.get(name.partition(":")[0]) for name in sorted(trusted))
    sources = (getattr(module, "__file__", None) for module in modules)
    return [Path(source) for source in sources if source]


def _print_as_csv_file() -> None:
    """Make standard output carry the same bytes as a saved CSV."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")


def _summary(labels: Iterable[str]) -> str:
    counts = Counter(labels)
    commonest = ", ".join(f"{count} {label}" for label, count in counts.most_common(10))
    return f"{commonest}, ..." if len(counts) > 10 else commonest


def _note(message: str) -> None:
    print(message, file=sys.stderr)
