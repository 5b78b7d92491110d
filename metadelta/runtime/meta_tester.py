"""Answering every test task, whatever breaks or runs late."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ..budget.deadline_guard import DeadlineGuard
from ..budget.timer import Timer
from ..data.pixels import to_floats
from ..data.run_context import RunContext
from ..decoders.prototypes import mct
from ..features import Features
from ..learner import Learner
from ..learner.embedder import MemberFailed
from .controller import workload_of
from .run_log import RunLog

_THUMBNAIL_SIDE = 8


class MetaTester:
    def __init__(
        self, learner: Learner, context: RunContext, timer: Timer, run_log: RunLog
    ) -> None:
        self._run_log, self._balanced = run_log, context.balanced_queries
        self._guard = DeadlineGuard(learner, workload_of(context), timer, run_log.note)
        self._hurried = 0

    def answer(self, support: Tensor, labels: Tensor, query: Tensor) -> np.ndarray:
        hurry = self._guard.must_hurry()
        answer = (self._by_thumbnails if hurry else self._by_learner)(support, labels, query)
        self._guard.task_done(hurry)
        return answer

    def _by_learner(self, support: Tensor, labels: Tensor, query: Tensor) -> np.ndarray:
        while True:
            learner = self._guard.learner
            try:
                return learner.fit(support, labels).predict(query, self._balanced)
            except MemberFailed as failure:
                if len(learner.ensemble.shares) == 1:
                    raise
                self._guard.learner = learner.without(failure.name)
                self._run_log.note(f"Meta-testing goes on without {failure.name}. {failure}")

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
        return mct(Features.of(known - centre), labels, Features.of(unknown - centre)).numpy()
