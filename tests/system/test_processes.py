"""Child processes, started plainly and from the fork server."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers import ROOT, wait_until

from benchmarks.trouble import survivors
from metadelta.runtime.workers import cluster
from metadelta.system import fork_server
from metadelta.system.fork_server import ForkServer
from metadelta.system.processes import Child

pytestmark = pytest.mark.slow
forks = pytest.mark.skipif(not fork_server.CAN_FORK, reason="This system does not fork.")

EVALUATOR = """
import os, subprocess, sys, time

IMPORTED_BY = os.getpid()

def serve(channel):
    while True:
        channel.send(eval(channel.receive()))
"""
SLEEPER = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)']).pid"


@pytest.fixture(autouse=True)
def modules(tmp_path, monkeypatch):
    (tmp_path / "evaluator.py").write_text(EVALUATOR)
    (tmp_path / "endless_import.py").write_text("import time; time.sleep(60)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(fork_server, "_IDLE_SECONDS", 0.2)


@pytest.fixture
def server():
    return ForkServer("evaluator", "serve", ["no_such_library"], {})


@pytest.fixture(params=["plain", pytest.param("forked", marks=forks)])
def child(request, server):
    child = Child("evaluator", "serve") if request.param == "plain" else server.start()
    yield child
    child.kill()


def ask(child, expression):
    child.send(expression)
    return child.receive(60)


@pytest.mark.parametrize(
    ("ending", "status"), [("os._exit(7)", 7), ("1 / 0", 1), ("os.kill(os.getpid(), 15)", -15)]
)
def test_a_childs_exit_status_is_reported(child, ending, status):
    process = psutil.Process(ask(child, "os.getpid()"))
    with pytest.raises(EOFError):
        ask(child, ending)
    assert not survivors([process])
    assert child.kill() == status


def test_a_child_ignores_ctrl_c_and_is_killed_with_its_descendants(child):
    process, sleeper = (psutil.Process(ask(child, code)) for code in ("os.getpid()", SLEEPER))
    process.send_signal(signal.SIGINT)
    assert ask(child, "1 + 1") == 2
    assert child.kill() == -signal.SIGKILL
    assert not survivors([process, sleeper])


def test_a_worker_is_busy_while_its_descendant_works_and_hung_while_it_sleeps(child, monkeypatch):
    """On Windows, the process that we start is a launcher that only waits for the real one."""
    monkeypatch.setattr(cluster, "grace", lambda _: 0.5)
    monkeypatch.setattr(child, "send", lambda call, send=child.send: send(call[0]))
    busy = "import time\nwhile time.process_time() < 1.2: pass"
    handle = cluster._ProcessHandle(child)
    assert handle.exchange(f"subprocess.call([sys.executable, '-c', {busy!r}])", (), 60) == 0
    with pytest.raises(cluster.WorkerLost, match="did nothing"):
        handle.exchange("time.sleep(60)", (), 60)


@forks
def test_children_share_one_import_and_the_server_ends_after_the_last(server):
    first, second = server.start(), server.start()
    importer = ask(first, "IMPORTED_BY")
    first.kill()
    time.sleep(0.4)
    assert importer == ask(second, "IMPORTED_BY") == ask(second, "os.getppid()") != os.getpid()
    process = psutil.Process(importer)
    second.kill()
    assert not survivors([process])


@forks
def test_a_killed_server_takes_its_children_with_it_and_is_replaced(server):
    child = server.start()
    process = psutil.Process(ask(child, "os.getpid()"))
    process.parent().kill()
    assert not survivors([process]) and child.kill() == -signal.SIGKILL
    replacement = server.start()
    assert ask(replacement, "1 + 1") == 2
    replacement.kill()


@forks
def test_a_server_that_cannot_import_or_hangs_is_a_lost_worker(monkeypatch):
    monkeypatch.setattr(cluster, "grace", lambda _: 0.5)
    for module, cause in [("no_such_module", "status 1"), ("endless_import", "did nothing")]:
        handle = cluster._ProcessHandle(ForkServer(module, "serve", [], {}).start())
        with pytest.raises(cluster.WorkerLost, match=cause):
            handle.exchange("call", (bytes(10**7),), 60)  # More than the pipe holds.


@forks
@pytest.mark.parametrize(("preload", "processes"), [([], 2), (["endless_import"], 1)])
def test_neither_server_nor_child_outlives_a_killed_parent(tmp_path, preload, processes):
    program = (
        "from metadelta.system.fork_server import ForkServer\n"
        f"ForkServer('evaluator', 'serve', {preload}, {{}}).start().send('time.sleep(60)')\n"
        "input()"
    )
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    command = [sys.executable, "-c", program]
    with psutil.Popen(command, stdin=subprocess.PIPE, env=os.environ | paths) as parent:
        wait_until(lambda: len(parent.children(recursive=True)) == processes)
        family = parent.children(recursive=True)
        parent.kill()
    assert not survivors(family)


@forks
def test_the_workers_server_has_one_thread_and_its_children_compute_on_several():
    server = ForkServer("evaluator", "serve", cluster._PRELOADED, cluster._WORKER_ENVIRONMENT)
    child = server.start()
    try:
        torch = "sys.modules['torch']"
        assert ask(child, f"'timm' in sys.modules and not {torch}.cuda.is_initialized()")
        assert child.process.parent().num_threads() == 1
        threads = child.process.num_threads()
        ask(child, f"{torch}.set_num_threads(2)")
        assert ask(child, f"{torch}.ones(10**6).sum().item()") == 10**6
        assert child.process.num_threads() > threads
    finally:
        child.kill()
