"""How commands change a model file, and write beside one, without losing either."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import MetaDeltaError

if TYPE_CHECKING:
    from ..classifier.estimator import FewShotClassifier


@contextmanager
def changing(
    model: Path, out: Path | None, overwrite: bool, trust: list[str] | None, device: str | None
) -> Iterator["FewShotClassifier"]:
    """Load a model, and save it unless the block fails. Commands on one file take turns."""
    from ..classifier.estimator import FewShotClassifier
    from ..classifier.outputs.destinations import reserved
    from ..system.locks import locked

    _require_output(out, overwrite)
    if not model.is_file():  # Locking would make its folder.
        raise MetaDeltaError(f"There is no model file at {model}. 'metadelta fit' writes one.")
    with reserved([out], None, overwrite) if out else locked(model, wait=True):
        classifier = FewShotClassifier.load(model, trust or (), device)
        yield classifier
        classifier.save(out or model)


def reserved_output(
    out: Path | None, overwrite: bool, model: Path, inputs: Iterable[object]
) -> AbstractContextManager[None]:
    """Lock the output, if there is one. It may be neither the model nor one of the inputs."""
    from ..classifier.outputs.destinations import require_apart, reserved

    _require_output(out, overwrite)
    outputs = [out] if out else []
    require_apart(outputs, None, model, (path for path in inputs if isinstance(path, Path)))
    return reserved(outputs, None, overwrite)


def _require_output(out: Path | None, overwrite: bool) -> None:
    if overwrite and not out:
        raise MetaDeltaError("--overwrite has no effect without --out. Add that, or drop it.")
