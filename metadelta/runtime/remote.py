"""Spreading meta-testing over a cluster: each place embeds its share with a copy of the learner."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from torch import Tensor

from ..config import Config, Views
from ..devices import first_device
from ..features import Features
from ..learner import Member
from ..learner.embedder import Engine, local_engine
from .cluster import Cluster, WorkerLost
from .crew import Crew
from .journal import Journal

_PATIENCE_SECONDS = 180


def remote_engines(
    cluster: Cluster, members: Mapping[str, Member], config: Config, journal: Journal
) -> list[Engine]:
    """The share of a place that is lost goes to another; with none left, to this machine."""
    places = [place.name for place in cluster.places()]
    crew = Crew(cluster, places, lambda: min(_PATIENCE_SECONDS, journal.timer.left()))
    here = local_engine(members, first_device(config.devices), config.precision)
    parts = {name: (m.config, m.encoder.state_dict(), m.views) for name, m in members.items()}

    def call(place: str, method: str, *arguments: object) -> Features:
        try:
            return crew.call(place, method, *arguments)
        except WorkerLost as loss:
            journal.note(f"Meta-testing goes on without {place}: {loss}")
            raise

    def start(place: str) -> None:
        where = crew.places[place]
        with suppress(WorkerLost):
            call(place, "open_engine", parts, config.precision, where.device, where.threads)

    def embed(index: int, name: str, images: Tensor, views: Views) -> Features:
        while alive := crew.names:
            with suppress(WorkerLost):
                return call(alive[index % len(alive)], "embed_as", name, images, views)
        return here(name, images, views)

    with ThreadPoolExecutor(len(places)) as threads:
        list(threads.map(start, crew.names))
    return [partial(embed, index) for index in range(len(places))]
