"""Decoders: pure functions from support features, their labels and query features to probabilities.

Labels run from 0 to ways - 1, with any number of examples each. `balanced` says that the queries
are known to hold the same number of each class.

An inductive decoder answers each query on its own, and a transductive one uses all of them
together. A new decoder goes in `DECODERS`, with its inductive form, if any, in `_INDUCTIVE_FORMS`.
If the function itself is inductive, its name also goes in `config.settings.INDUCTIVE_DECODERS`.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, get_type_hints

from torch import Tensor

from ..config import DecoderConfig
from ..config.plugins import resolve
from ..config.schema import parse
from ..config.settings import INDUCTIVE_DECODERS
from ..errors import MetaDeltaError
from ..features import Features
from ..system.devices import send
from .gaussian import GaussianRidge, gaussian_ridge
from .inductive import Decoder, FunctionDecoder, InductiveDecoder
from .kernel import Ridge, SelfTraining, ridge, self_training
from .linear_head import linear_head
from .prototypes import Prototypes, mct, prototypes
from .pt_map import pt_map
from .simpleshot import simpleshot
from .tim import tim
from .transport import optimal_transport

__all__ = [
    "DECODERS",
    "Decoder",
    "InductiveDecoder",
    "as_function",
    "build_decoder",
    "build_inductive_decoder",
]

DECODERS = {
    decoder.__name__: decoder
    for decoder in (
        prototypes,
        mct,
        optimal_transport,
        ridge,
        gaussian_ridge,
        self_training,
        simpleshot,
        linear_head,
        tim,
        pt_map,
    )
}

_INDUCTIVE_FORMS: dict[str, Callable[..., InductiveDecoder]] = {
    "prototypes": Prototypes,
    "simpleshot": Prototypes,
    "ridge": Ridge,
    "gaussian_ridge": GaussianRidge,
    "self_training": SelfTraining.of,
}

# These count the ways on the CPU, and so never wait for a card. Any other decoder gets its labels
# on the features' device.
_TAKE_LABELS_ON_CPU = {
    "prototypes",
    "simpleshot",
    "mct",
    "ridge",
    "gaussian_ridge",
    "self_training",
}


def build_decoder(config: DecoderConfig) -> Decoder:
    """The function (support, labels, query, balanced) to probabilities of shape (queries, ways).

    Its labels may be on the CPU while the features are on a card.
    """
    if not config.inductive or config.name in INDUCTIVE_DECODERS:
        function = resolve("decoder", config.name, DECODERS)
        bound = partial(function, **_options(function, config))
        return bound if config.name in _TAKE_LABELS_ON_CPU else partial(_on_one_device, bound)
    decoder = build_inductive_decoder(config)
    if idle := sorted(set(config.options) & set(decoder.unlabelled_options)):
        raise MetaDeltaError(
            f"The option {idle[0]} of the decoder {config.name} has no effect on its inductive "
            "form. Give a config whose decoder lacks it."
        )
    return as_function(decoder)


def _on_one_device(
    decoder: Decoder, support: Features, labels: Tensor, query: Features, balanced: bool
) -> Tensor:
    return decoder(support, send(labels, support.blocks[0].device), query, balanced)


def as_function(decoder: InductiveDecoder) -> Decoder:
    """A decoder function that fits on each support set, and answers each query on its own."""

    def decode(support: Features, labels: Tensor, query: Features, balanced: bool) -> Tensor:
        return decoder.fit(support, labels).probabilities(query)

    return decode


def build_inductive_decoder(config: DecoderConfig) -> InductiveDecoder:
    """The decoder's form that is fitted once, and then answers each query on its own.

    >>> import torch
    >>> from metadelta.features import Features
    >>> support = Features.of(torch.eye(2))
    >>> fitted = build_inductive_decoder(DecoderConfig("ridge")).fit(support, torch.tensor([1, 0]))
    >>> fitted.probabilities(support).argmax(1).tolist()
    [1, 0]
    """
    if config.name in _INDUCTIVE_FORMS:
        return _INDUCTIVE_FORMS[config.name](**_options(DECODERS[config.name], config))
    if config.name in DECODERS and config.name not in INDUCTIVE_DECODERS:
        raise MetaDeltaError(
            f"The decoder {config.name} is transductive, and has no form that answers each image "
            f"on its own. Use a config with {', '.join(_INDUCTIVE_FORMS)} or your own module:name."
        )
    function = build_decoder(replace(config, inductive=False))
    return FunctionDecoder(name=config.name, function=function)


def _options(function: Callable[..., Any], config: DecoderConfig) -> dict[str, Any]:
    try:
        inspect.signature(function).bind("support", "labels", "query", "balanced", **config.options)
    except TypeError as error:
        raise MetaDeltaError(
            f"The decoder {config.name} cannot be called with (support, labels, query, balanced) "
            f"and the options {config.options}: {error}."
        ) from error
    if config.name not in DECODERS or not config.options:
        return config.options
    kinds = get_type_hints(function, include_extras=True)
    return {
        name: parse(kinds[name], value, f"The option {name} of the decoder {config.name}")
        for name, value in config.options.items()
    }
