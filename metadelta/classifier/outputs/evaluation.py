"""An evaluation as a file: JSON, or one page."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import MetaDeltaError
from ...system.files import write_text
from ..evaluation import Evaluation
from ..model import Model
from .gallery import SHOWN, beside_nearest, write_page

_MOST_IN_MATRIX = 30


def require_known_kind(path: Path) -> None:
    if path.suffix.lower() not in (".json", ".html", ".htm"):
        raise MetaDeltaError(f"The name {path} must end in .json or .html, which sets its kind.")


def write_evaluation(model: Model, outcome: Evaluation, path: Path) -> None:
    """The name's suffix says which kind. The caller holds its lock."""
    summary = _summary(outcome)
    if path.suffix.lower() == ".json":
        # Escapes keep a file name that is not UTF-8.
        write_text(path, json.dumps(summary, indent=1) + "\n")
        return
    matrix = np.array(summary["confusion_matrix"])
    errors = matrix.sum(0) + matrix.sum(1) - 2 * matrix.diagonal()
    in_matrix = sorted(np.argsort(-errors, kind="stable")[:_MOST_IN_MATRIX].tolist())
    figures = [
        (Path(m["image"]), f"{m['label']}, taken for {m['predicted']} at {m['confidence']:.0%}")
        for m in summary["mistakes"]
        if Path(m["image"]).is_absolute()  # The rows of an archive have no file to show.
    ]
    rows = beside_nearest(model, figures[:SHOWN])
    write_page("evaluation.html", path, **summary, in_matrix=in_matrix, rows=rows)


def _summary(outcome: Evaluation) -> dict[str, Any]:
    return {
        "images": len(outcome.truth),
        "accuracy": outcome.accuracy,
        "interval": outcome.interval(),
        "fitted_on": outcome.fitted_on,
        "calibrated_on": outcome.calibrated_on,
        "rejection": outcome.rejection and asdict(outcome.rejection),
        "classes": outcome.by_class(),
        "confusion_matrix": outcome.confusion_matrix().tolist(),
        "calibration_error": outcome.calibration_error(),
        "reliability": outcome.reliability(),
        "mistakes": outcome.mistakes(),
    }
