"""The served classifier, kept in step with its file."""

from collections.abc import Collection
from pathlib import Path

from ..classifier.estimator import FewShotClassifier
from ..errors import MetaDeltaError


class ModelFile:
    """`classifier` is replaced but never changed, so any thread may go on using an earlier one."""

    def __init__(
        self, path: Path, trusted: Collection[str] = (), device: str | None = None
    ) -> None:
        self.path, self._trusted, self._device = path, trusted, device
        self._load()

    def reload_if_changed(self) -> bool:
        """Take up what another command has saved. Return whether there was anything."""
        if changed := self._stamp() != self._loaded:
            self._load()
        return changed

    def save(self, classifier: FewShotClassifier) -> None:
        """The caller holds the file's lock. If saving fails, the old classifier stays."""
        classifier.save(self.path)
        self.classifier, self._loaded = classifier, self._stamp()

    def _load(self) -> None:
        stamp = self._stamp()  # Taken first, so that a save during the load counts as a change.
        classifier = FewShotClassifier.load(self.path, self._trusted, self._device)
        if len(classifier.model_.input_shape) == 1:
            raise MetaDeltaError(
                f"{self.path} classifies vectors, and the server takes images. Use it from Python."
            )
        self.classifier, self._loaded = classifier, stamp

    def _stamp(self) -> tuple[int, ...]:
        if not self.path.is_file():
            return ()
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
