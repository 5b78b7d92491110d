"""Answering every test task, whatever breaks or runs late."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ..data.pixels import to_floats
from ..decoders.prototypes import mct
from ..features import Features
from ..learner import Learner
from ..learner.embedder import MemberFailed
from .journal import Journal
from .pace import Pace
from .timer import Workload

_THUMBNAIL_SIDE = 8


class Examinee:
    def __init__(self, learner: Learner, workload: Workload, journal: Journal) -> None:
        self._learner, self._journal, self._balanced = learner, journal, workload.balanced
        self._pace = Pace(learner, workload, journal)
        self._hurried = 0

    def answer(self, support: Tensor, labels: Tensor, query: Tensor) -> np.ndarray:
        hurry = self._pace.must_hurry()
        answer = (self._by_thumbnails if hurry else self._by_learner)(support, labels, query)
        self._pace.task_done(hurry)
        return answer

    def _by_learner(self, support: Tensor, labels: Tensor, query: Tensor) -> np.ndarray:
        learner = self._learner
        while True:
            try:
                return learner.fit(support, labels).predict(query, self._balanced)
            except MemberFailed as failure:
                if len(learner.ensemble.shares) == 1:
                    raise
                learner.ensemble = learner.ensemble.without(failure.name)
                self._journal.note(f"Meta-testing goes on without {failure.name}. {failure}")

    def _by_thumbnails(self, support: Tensor, labels: Tensor, query: Tensor) -> np.ndarray:
        """A poor answer, where a late one would lose the whole run."""
        if not self._hurried:
            self._journal.note("To end on time, some tasks are answered from thumbnails alone.")
        self._hurried += 1
        self._journal.update(hurried_tasks=self._hurried)
        step = max(1, support.shape[-1] // (2 * _THUMBNAIL_SIDE))
        known, unknown = (
            F.adaptive_avg_pool2d(to_floats(part[..., ::step, ::step]), _THUMBNAIL_SIDE).flatten(1)
            for part in (support, query)
        )
        centre = known.mean(0)
        return mct(Features.of(known - centre), labels, Features.of(unknown - centre)).numpy()
