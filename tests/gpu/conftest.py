import pickle
from contextlib import ExitStack
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from gpu.cards import Cards

from metadelta.system.devices import gpu_faults

HAS_GPU = torch.cuda.is_available()


@pytest.fixture
def simulate():
    """Gives this process simulated cards until the test ends, whatever real ones it has."""
    with ExitStack() as stack:

        def install(*arguments, **options):
            gpu_faults.clear()
            return stack.enter_context(Cards(*arguments, **options).installed())

        yield install
    gpu_faults.clear()


@pytest.fixture
def gpu(simulate):
    """A real card if there is one, and else a simulated one."""
    if not HAS_GPU:
        simulate()
    return torch.device("cuda:0")


@pytest.fixture
def workers_in_threads(monkeypatch):
    """Local workers run in this process, with their calls pickled as on a pipe.

    Calling it does the same for another copy of the package, such as a bundle's.
    """

    def install(package):
        module = import_module(f"{package}.runtime.workers.cluster")

        def start(cluster, place, sharers):
            worker = module.worker.Worker()

            def exchange(method, arguments, timeout):
                answer = worker.handle(method, pickle.loads(pickle.dumps(arguments)))
                return pickle.loads(pickle.dumps(answer))

            return SimpleNamespace(exchange=exchange, close=lambda: None)

        monkeypatch.setattr(module.LocalCluster, "start", start)

    install("metadelta")
    return install
