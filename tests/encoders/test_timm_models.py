import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file

from metadelta.encoders.timm_models import SkipRandomInit, create_timm_model
from metadelta.system.devices import seeded


def tensors(model):
    """With the buffers that a state dict leaves out."""
    return dict(model.named_parameters()) | dict(model.named_buffers())


@pytest.mark.parametrize(
    "name", ["test_vit", "test_convnext", "test_resnet", "test_efficientnet", "swinv2_cr_tiny_224"]
)
def test_skipping_initialisation_changes_nothing_once_weights_are_loaded(name):
    usual = create_timm_model(name, False, None)
    with SkipRandomInit():
        quick = create_timm_model(name, False, None)
    assert any(parameter.isnan().all() for parameter in quick.parameters())
    quick.load_state_dict(usual.state_dict())
    torch.testing.assert_close(tensors(quick), tensors(usual), rtol=0, atol=0)


def test_parameters_that_the_weights_leave_out_are_initialised_as_usual(tmp_path):
    file, state = str(tmp_path / "part.safetensors"), timm.create_model("test_resnet").state_dict()
    del state["conv1.0.weight"]
    save_file(state, file)
    with seeded(0):
        ours = create_timm_model("test_resnet", True, file)
    with seeded(0):
        theirs = timm.create_model(
            "test_resnet", pretrained=True, num_classes=0, pretrained_cfg_overlay={"file": file}
        )
    torch.testing.assert_close(tensors(ours), tensors(theirs), rtol=0, atol=0)


def test_cached_weights_are_read_without_asking_the_hub(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--timm--test_resnet.r160_in1k", "0" * 40
    for folder in ("refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    cached = timm.create_model("test_resnet", num_classes=0)
    save_file(cached.state_dict(), repository / f"snapshots/{commit}/model.safetensors")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    download = timm.models._hub.hf_hub_download

    def cache_only(*arguments, local_files_only=False, **options):
        if not local_files_only:
            pytest.fail("The Hub was asked.")
        return download(*arguments, local_files_only=True, **options)

    monkeypatch.setattr(timm.models._hub, "hf_hub_download", cache_only)
    model = create_timm_model("test_resnet", True, None)
    torch.testing.assert_close(tensors(model), tensors(cached), rtol=0, atol=0)
