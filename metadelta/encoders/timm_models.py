"""Creates timm models. timm takes seconds to import, so it is imported on first use."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ..errors import MetaDeltaError
from .small import SMALL_NETWORKS

# Transformers of these families resample their position embedding to any image size.
_RESIZABLE_FAMILIES = ["vision_transformer", "vision_transformer_hybrid", "deit", "eva"]
# The slow steps of torch's and timm's initialisers. erfinv_ is part of a truncated normal.
_RANDOM_FILLS = {"uniform_", "normal_", "kaiming_uniform_", "erfinv_"}
# timm prefers these files on the Hub to the pickles that its configs name.
_SAFETENSORS_NAMES = {
    "pytorch_model.bin": "model.safetensors",
    "open_clip_pytorch_model.bin": "open_clip_model.safetensors",
}


class SkipRandomInit(TorchFunctionMode):
    """Parameters that this thread would initialise at random are filled with NaN instead.

    For a model whose weights are about to be loaded. Buffers are computed as usual.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") in _RANDOM_FILLS:
            tensor = args[0] if args else kwargs.get("tensor")
            if isinstance(tensor, nn.Parameter):
                tensor.detach().fill_(torch.nan)
                return tensor
        return function(*args, **kwargs)


def create_timm_model(name: str, pretrained: bool, file: str | None) -> Any:
    """A model with no classifier. Pretrained weights come from `file`, the cache or the Hub."""
    import timm

    if not timm.is_model(name):
        raise MetaDeltaError(
            f"Unknown encoder {name!r}. Use a name from timm.list_models(), module:name, or one "
            f"of {', '.join(SMALL_NETWORKS)}."
        )
    options: dict[str, Any] = {"num_classes": 0}
    if timm.models.is_model_in_modules(name, _RESIZABLE_FAMILIES):
        options["dynamic_img_size"] = True
    if not pretrained:
        return timm.create_model(name, **options)
    try:
        options["pretrained_cfg_overlay"] = {"file": file} if file else _cached_weights(name)
        with torch.random.fork_rng(devices=[]), SkipRandomInit():
            model = timm.create_model(name, pretrained=True, **options)
        if any(parameter.sum().isnan() for parameter in model.parameters()):
            # timm accepts weights that leave out some parameters, which then need initial values.
            model = timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # The hub, its HTTP client and timm each raise their own kinds.
        raise MetaDeltaError(
            f"Cannot get the weights of {name} from {file or 'huggingface.co'}: "
            f"{str(error).partition(chr(10))[0]}\nCheck the name and the connection, "
            "or give the worker a local file as 'weights' in a config."
        ) from error
    return model


def _cached_weights(name: str) -> dict[str, Any]:
    """Settings that point timm at cached weights, for which it would otherwise ask the Hub."""
    import timm

    settings = timm.models.get_pretrained_cfg(name)
    if settings is None or not settings.hf_hub_id:
        return {}
    repository, _, revision = settings.hf_hub_id.partition("@")
    named = settings.hf_hub_filename or "pytorch_model.bin"
    for file in (_SAFETENSORS_NAMES.get(named, named.replace(".bin", ".safetensors")), named):
        with suppress(Exception):  # Whatever the cause, timm can still fetch the file itself.
            path = timm.models._hub.hf_hub_download(
                repository, file, revision=revision or None, local_files_only=True
            )
            # Any other value of custom_load describes the file at the model's original URL.
            return {"file": path, "custom_load": settings.custom_load == "hf"}
    return {}
