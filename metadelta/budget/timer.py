"""The clock that a run, a fit or a pretraining is held to."""

import time


class Timer:
    """Counts down to a deadline, which is given by `time.time()` and may be infinite."""

    def __init__(self, deadline: float) -> None:
        self._deadline = time.monotonic() + deadline - time.time()

    @classmethod
    def of(cls, seconds: float) -> "Timer":
        return cls(time.time() + seconds)

    def reserve(self, seconds: float) -> None:
        """Bring the deadline forward, for work that must come after it."""
        self._deadline -= seconds

    def left(self) -> float:
        return self._deadline - time.monotonic()
