"""Answering every test task, whatever breaks, hangs or runs late."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ..budget.deadline_guard import DeadlineGuard
from ..budget.timer import Timer
from ..data.pixels import to_floats
from ..data.run_context import RunContext
from ..decoders.prototypes import mct, prototypes
from ..features import Features
from ..learner import Learner
from ..learner.embedder import MemberFailed
from .planning import workload_of
from .run_log import RunLog

_THUMBNAIL_SIDE = 8


class MetaTester:
    def __init__(
        self,
        learner: Learner,
        context: RunContext,
        timer: Timer,
        run_log: RunLog,
        is_remote: bool = False,
    ) -> None:
        self._run_log, self._balanced = run_log, context.balanced_queries
        self._guard = DeadlineGuard(learner, workload_of(context), timer, run_log.note)
        self._hurried, self._is_remote = 0, is_remote

    def answer(self, support: Tensor, labels: Tensor, query: Tensor) -> np.ndarray:
        """Return probabilities of shape (queries, ways)."""
        hurry = self._guard.must_hurry()
        answer = (self._by_thumbnails if hurry else self._by_learner)(support, labels, query)
        self._guard.task_done(hurry)
        return answer

    def _by_learner(self, support: Tensor, labels: Tensor, query: Tensor) -> np.ndarray:
        while True:
            learner = self._guard.learner
            # A cluster notices a node that hangs by itself, and an encoder is not to blame for it.
            limit = 0 if self._is_remote else self._guard.hang_seconds(len(support) + len(query))
            try:
                with _interrupted_after(limit):
                    return learner.fit(support, labels).predict(query, self._balanced)
            except (MemberFailed, _Hang) as failure:
                if isinstance(failure, MemberFailed) and len(learner.members) > 1:
                    self._guard.learner = learner.without(failure.name)
                    self._run_log.note(f"Meta-testing goes on without {failure.name}. {failure}")
                elif isinstance(failure, _Hang) or isinstance(failure.__cause__, _Hang):
                    self._run_log.note("A task hung, and there is no encoder to leave out.")
                    return self._by_thumbnails(support, labels, query)
                else:
                    raise

    def _by_thumbnails(self, support: Tensor, labels: Tensor, query: Tensor) -> np.ndarray:
        """A poor answer, where a late one would lose the whole run."""
        if not self._hurried:
            self._run_log.note("To end on time, some tasks are answered from thumbnails alone.")
        self._hurried += 1
        self._run_log.update(hurried_tasks=self._hurried)
        step = max(1, support.shape[-1] // (2 * _THUMBNAIL_SIDE))
        known, unknown = (
            F.adaptive_avg_pool2d(to_floats(part[..., ::step, ::step]), _THUMBNAIL_SIDE).flatten(1)
            for part in (support, query)
        )
        centre = known.mean(0)
        decoder = prototypes if self._guard.learner.decoder.setting == "inductive" else mct
        return decoder(Features.of(known - centre), labels, Features.of(unknown - centre)).numpy()


class _Hang(Exception):
    pass


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """Raise `_Hang` in whatever is running then; never for 0. It needs POSIX's alarm, unused."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and hasattr(signal, "setitimer")) or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def interrupt(*_: object) -> None:
        raise _Hang(f"no answer in {seconds:.0f} s")

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
