"""Spreading meta-testing over a cluster: each place embeds its share with a copy of the learner."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from torch import Tensor

from ...budget.timer import Timer
from ...config import Config
from ...features import Features
from ...learner import Member
from ...learner.embedder import Engine, local_engine
from ...system.devices import first_device
from ..run_log import RunLog
from .cluster import Cluster, WorkerLost
from .pool import WorkerPool

_PATIENCE_SECONDS = 180


def remote_engines(
    cluster: Cluster, members: Mapping[str, Member], config: Config, timer: Timer, run_log: RunLog
) -> list[Engine]:
    """The share of a place that is lost goes to another; with none left, to this machine."""
    places = [place.name for place in cluster.places()]
    pool = WorkerPool(cluster, places, lambda: min(_PATIENCE_SECONDS, timer.left()))
    here = local_engine(first_device(config.devices), config.precision)
    one_at_a_time = threading.Lock()
    parts = {name: (m.config, m.encoder.state_dict()) for name, m in members.items()}

    def call(place: str, method: str, *arguments: object) -> Features:
        try:
            return pool.call(place, method, *arguments)
        except WorkerLost as loss:
            run_log.note(f"Meta-testing goes on without {place}: {loss}")
            raise

    def start(place: str) -> None:
        where = pool.slots[place]
        with suppress(WorkerLost):
            call(place, "open_engine", parts, config.precision, where.device, where.threads)

    def embed(index: int, name: str, member: Member, images: Tensor) -> Features:
        # The places have no copy of an encoder that was adapted to this task.
        while member.encoder is members[name].encoder and (alive := pool.names):
            with suppress(WorkerLost):
                share = images.clone()  # A view would be pickled with all the task's images.
                return call(alive[index % len(alive)], "embed_as", name, share, member.views)
        with one_at_a_time:
            return here(name, member, images)

    with ThreadPoolExecutor(len(places)) as threads:
        list(threads.map(start, pool.names))
    return [partial(embed, index) for index in range(len(places))]
