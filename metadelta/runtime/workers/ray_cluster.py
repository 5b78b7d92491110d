"""Workers as Ray actors. Only the transport differs from local processes."""

import math
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ...errors import MetaDeltaError
from .cluster import DeviceSlot, WorkerHandle, WorkerLost
from .worker import Worker

try:
    import ray
    from ray.exceptions import GetTimeoutError, RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError as error:
    raise MetaDeltaError("--ray needs Ray. Install MetaDelta with its 'ray' extra.") from error


class RayCluster:
    """A place for each of the cluster's GPUs; with none, one for each node that has cores."""

    remote = True

    def __init__(self, address: str) -> None:
        # Our code travels to the nodes, which need only the libraries.
        environment = {"py_modules": [str(Path(__file__).parents[2])]}
        try:
            with _no_cloud_probe() if address == "local" else nullcontext():
                ray.init(
                    address, runtime_env=environment, log_to_driver=False, ignore_reinit_error=True
                )
        except (ConnectionError, ValueError) as error:
            raise MetaDeltaError(f"Cannot reach a Ray cluster at {address}: {error}") from error
        self._nodes: dict[DeviceSlot, str] = {}

    def places(self) -> list[DeviceSlot]:
        """Those that are alive now."""
        found: dict[DeviceSlot, str] = {}
        for node in (node for node in ray.nodes() if node["Alive"]):
            cores, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
            name = f"{node['NodeManagerAddress']} ({node['NodeID'][:6]})"
            # Ray shows an actor only its own GPU, so that is always number 0.
            own = [
                DeviceSlot(f"{name} GPU {i}", "cuda:0", max(1, cores // gpus)) for i in range(gpus)
            ]
            found |= dict.fromkeys(
                own or [DeviceSlot(name, "cpu", cores)] * (cores > 0), node["NodeID"]
            )
        if not found:
            raise MetaDeltaError("No node of the Ray cluster offers a CPU or a GPU.")
        self._nodes |= found
        return [place for place in found if place.device != "cpu"] or list(found)

    def start(self, place: DeviceSlot, sharers: int) -> WorkerHandle:
        actor = ray.remote(Worker).options(
            num_cpus=0,  # The workers of a place take turns on its cores.
            num_gpus=math.floor(100 / sharers) / 100 if place.device != "cpu" else 0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(self._nodes[place], soft=False),
        )
        return _ActorHandle(actor.remote())


@contextmanager
def _no_cloud_probe() -> Iterator[None]:
    """The environment in which to start a cluster on this machine.

    Even with usage reports off, a new cluster asks the clouds' metadata addresses where it runs,
    unless its home folder has a cluster config. So it gets a home folder of its own.
    """
    environment = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONUSERBASE": site.getuserbase(),  # Libraries in the real home stay importable.
        **dict.fromkeys(("HOME", "USERPROFILE"), _cluster_home().name),
    }
    with patch.dict(os.environ, environment):
        yield


@cache
def _cluster_home() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as this process, since Ray reads the file after it has started."""
    home = tempfile.TemporaryDirectory(prefix="metadelta-")
    Path(home.name, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return home


class _ActorHandle:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def exchange(self, method: str, arguments: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        try:
            return ray.get(self._actor.handle.remote(method, arguments), timeout=timeout)
        except GetTimeoutError:
            raise WorkerLost(f"it gave no answer in {timeout:.0f} s") from None
        except RayError as error:
            raise WorkerLost(f"Ray reports {type(error).__name__}") from None

    def close(self) -> None:
        ray.kill(self._actor)
