"""MetaDelta: the best few-shot image classifier that fits a time budget."""

from typing import TYPE_CHECKING, Any

from .errors import MetaDeltaError

if TYPE_CHECKING:
    from .classifier.estimator import FewShotClassifier

__all__ = ["FewShotClassifier", "MetaDeltaError"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # On first use, so that the command line and the harness start without torch.
    if name == "FewShotClassifier":
        from .classifier.estimator import FewShotClassifier

        return FewShotClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
