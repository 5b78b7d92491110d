"""A real two-node Ray cluster, on loopback."""

import subprocess
import sys

import pytest
from helpers import metadelta

from metadelta.harness.scoring.results import Results

pytestmark = pytest.mark.slow

# Nothing here may look beyond this machine.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_failure_threshold": 3,
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # Even with usage reports off, Ray probes cloud metadata addresses unless this file exists.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (QUIET | {"HOME": str(home)}).items():
            patch.setenv(name, value)
        from ray.cluster_utils import Cluster

        node = {
            "num_cpus": 1,
            "num_gpus": 0,
            "node_ip_address": "127.0.0.1",
            "object_store_memory": 10**8,
        }
        nodes = Cluster()
        nodes.add_node(**node, include_dashboard=False, _system_config=QUICK_TO_NOTICE)
        yield nodes, nodes.add_node(**node)
        nodes.shutdown()


def test_ray_scores_like_local_processes_even_when_a_node_is_removed(cluster, tiny_run, tmp_path):
    (nodes, second), local = cluster, Results.load(tiny_run[0] / "scoring").score()[0]
    arguments = [
        "run",
        "--config",
        tiny_run[0] / "ingestion/model/config.yaml",
        "--ray",
        nodes.address,
    ]
    metadelta(*arguments, "--out", tmp_path / "whole")
    assert Results.load(tmp_path / "whole/scoring").score()[0] == pytest.approx(local, abs=0.005)

    command = [sys.executable, "-m", "metadelta", *arguments, "--out", tmp_path / "halved"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        next(line for line in run.stdout if "meta-training: training" in line)
        nodes.remove_node(second, allow_graceful=False)
        printed = run.stdout.read()
    assert run.returncode == 0
    assert "was lost while training" in printed
    assert Results.load(tmp_path / "halved/scoring").score()[0] == pytest.approx(local, abs=0.02)
