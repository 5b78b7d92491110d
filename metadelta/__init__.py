"""MetaDelta: the best few-shot image classifier that fits a time budget."""

from typing import TYPE_CHECKING, Any

from .errors import MetaDeltaError

if TYPE_CHECKING:
    from .benchmarking.api import benchmark
    from .classifier.estimator import FewShotClassifier

__all__ = ["FewShotClassifier", "MetaDeltaError", "benchmark"]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    # On first use, so that the command line and the harness start without torch.
    if name == "FewShotClassifier":
        from .classifier.estimator import FewShotClassifier

        return FewShotClassifier
    if name == "benchmark":
        from .benchmarking.api import benchmark

        return benchmark
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
