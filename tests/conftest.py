import pytest
import timm
import torch
import yaml
from helpers import metadelta
from hypothesis import settings
from safetensors.torch import save_file

from metadelta.config import load_config

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def offline():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(scope="session")
def tiny_config_file(tmp_path_factory):
    """Four workers: three of timm's test models, seeded in place of pretraining, and conv4."""
    folder = tmp_path_factory.mktemp("tiny")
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
    workers["scratch"] = {
        "encoder": "conv4",
        "pretrained": False,
        "levels": [[{"size": 28}]],
        "training": training | {"objective": "contrastive", "stages": None, "max_batches": 12},
    }
    path = folder / "tiny.yaml"
    content = {"workers": workers, "validation": {"max_tasks": 12}, "time_budget": 200, "tasks": 3}
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return path


@pytest.fixture(scope="session")
def tiny_config(tiny_config_file):
    return load_config(file=tiny_config_file)


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, tiny_config_file):
    """A real run: the output folder, and what was printed."""
    out = tmp_path_factory.mktemp("run")
    return out, metadelta("run", "--out", out, "--config", tiny_config_file).stdout
