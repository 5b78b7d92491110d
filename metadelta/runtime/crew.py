"""The running workers, as the controller sees them."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..errors import MetaDeltaError
from .cluster import Cluster, WorkerLost


class Crew:
    """Deals workers round-robin over a cluster's places. Calls may come from any thread."""

    def __init__(
        self, cluster: Cluster, names: Sequence[str], patience: Callable[[], float]
    ) -> None:
        """`patience` gives the seconds that a call may take before its worker counts as hung."""
        places = cluster.places()
        sharers = math.ceil(len(names) / len(places))
        self.places = {name: places[index % len(places)] for index, name in enumerate(names)}
        self._patience = patience
        self.seconds_worked = dict.fromkeys(names, 0.0)
        self._links = {name: cluster.start(place, sharers) for name, place in self.places.items()}
        # One thread a place serves its calls in the order they came, so turns are fair.
        self._turns = {place: ThreadPoolExecutor(1) for place in set(self.places.values())}

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self._links):
            self.dismiss(name)
        for turns in self._turns.values():
            turns.shutdown(wait=False)

    @property
    def names(self) -> list[str]:
        return list(self._links)

    def open(self, name: str, *arguments: Any) -> None:
        place = self.places[name]
        self.call(name, "open", *arguments, place.device, place.threads)

    def call(self, name: str, method: str, *arguments: Any) -> Any:
        """Run a method of `Worker` in the worker's turn. A worker that is lost is dismissed."""
        return self._turns[self.places[name]].submit(self._call, name, method, arguments).result()

    def dismiss(self, name: str) -> None:
        if link := self._links.pop(name, None):
            link.close()

    def _call(self, name: str, method: str, arguments: tuple[Any, ...]) -> Any:
        if not (link := self._links.get(name)):
            raise WorkerLost("it was stopped earlier")
        start = time.monotonic()
        try:
            outcome, result = link.exchange(method, arguments, max(1.0, self._patience()))
            if outcome == "failed":
                raise WorkerLost(f"it raised an error:\n{result}")
        except WorkerLost:
            self.dismiss(name)
            raise
        self.seconds_worked[name] += time.monotonic() - start
        if outcome == "refused":
            raise MetaDeltaError(f"Worker {name}: {result}")
        return result
