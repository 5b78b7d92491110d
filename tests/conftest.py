import os
import shutil

# Set before torch is imported, here and in every process that a test starts. Tests run side by
# side, and threads that outnumber the cores are many times slower than one.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.update(HF_HUB_OFFLINE="1")

import pytest
import torch
import yaml
from filelock import FileLock
from helpers import metadelta
from hypothesis import settings
from safetensors.torch import save_file

from metadelta.config import load_config

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep tests that share a module's fixture in one xdist worker, and start with slow tests."""
    for item in items:
        if "tiny_run" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        if any(definitions[-1].scope == "module" for definitions in fixtures):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Gives a named folder, which `fill(folder)` fills only once for all xdist workers."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def folder_named(name, fill):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # What a failed attempt has left.
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return folder_named


@pytest.fixture(scope="session")
def tiny_config_file(shared):
    """Four workers: three of timm's test models, seeded as if pretrained, and conv4."""
    return shared("tiny", write_tiny_config) / "tiny.yaml"


def write_tiny_config(folder):
    import timm

    training = {"classes": 4, "min_batches": 2, "max_batches": 4, "rounds": 2, "patience": None}
    workers = {}
    for name, encoder, blocks in [
        ("convnext", "test_convnext", {"final": 2, "centre.1": 1}),
        ("vit", "test_vit", {"final": 1, "token.2": 1, "spread.1": 1}),
        ("resnet", "test_resnet", {"final": 1, "grid.2": 1}),
    ]:
        torch.manual_seed(0)
        save_file(timm.create_model(encoder).state_dict(), folder / f"{name}.safetensors")
        workers[name] = {
            "encoder": encoder,
            "weights": str(folder / f"{name}.safetensors"),
            "blocks": blocks,
            "levels": [[{"size": 32}], [{"size": 48}, {"size": 32, "flip": True}]],
            "training": training,
        }
    workers["vit"]["training"] = training | {"objective": "cosine", "tuned_weight": 1, "tokens": 4}
    workers["scratch"] = {
        "encoder": "conv4",
        "pretrained": False,
        "levels": [[{"size": 28}]],
        "training": training | {"objective": "contrastive", "stages": None, "max_batches": 12},
    }
    path = folder / "tiny.yaml"
    content = {"workers": workers, "validation": {"max_tasks": 12}, "time_budget": 200, "tasks": 3}
    path.write_text(yaml.safe_dump(content, sort_keys=False))


@pytest.fixture(scope="session")
def tiny_config(tiny_config_file):
    return load_config(file=tiny_config_file)


@pytest.fixture(scope="session")
def tiny_run(shared, tiny_config_file):
    """A real run: the output folder, and what was printed."""

    def run(folder):
        outcome = metadelta("run", "--out", folder / "out", "--config", tiny_config_file)
        (folder / "printed.txt").write_text(outcome.stdout, encoding="utf-8")

    folder = shared("tiny_run", run)
    return folder / "out", (folder / "printed.txt").read_text(encoding="utf-8")
