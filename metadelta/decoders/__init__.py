"""Decoders: pure functions from support features, their labels and query features to probabilities.

Labels run from 0 to ways - 1, with any number of examples each. `balanced` says that the queries
are known to hold the same number of each class.

An inductive decoder answers each query on its own, and a transductive one uses all of them
together. A new decoder goes in `DECODERS`, with its inductive form, if any, in `_INDUCTIVE_FORMS`.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from ..config import DecoderConfig
from ..config.plugins import resolve
from ..config.schema import parse
from ..errors import MetaDeltaError
from .gaussian import GaussianRidge, gaussian_ridge
from .inductive import Decoder, FunctionDecoder, InductiveDecoder
from .kernel import Ridge, SelfTraining, ridge, self_training
from .prototypes import Prototypes, mct, prototypes
from .transport import optimal_transport

__all__ = ["DECODERS", "Decoder", "InductiveDecoder", "build_decoder", "build_inductive_decoder"]

DECODERS = {
    decoder.__name__: decoder
    for decoder in (prototypes, mct, optimal_transport, ridge, gaussian_ridge, self_training)
}

_INDUCTIVE_FORMS: dict[str, Callable[..., InductiveDecoder]] = {
    "prototypes": Prototypes,
    "ridge": Ridge,
    "gaussian_ridge": GaussianRidge,
    "self_training": SelfTraining.of,
}


def build_decoder(config: DecoderConfig) -> Decoder:
    """The function (support, labels, query, balanced) to probabilities of shape (queries, ways)."""
    function = resolve("decoder", config.name, DECODERS)
    return partial(function, **_options(function, config))


def build_inductive_decoder(config: DecoderConfig) -> InductiveDecoder:
    """The decoder's form that is fitted once, and then answers each query on its own.

    >>> import torch
    >>> from metadelta.features import Features
    >>> support = Features.of(torch.eye(2))
    >>> fitted = build_inductive_decoder(DecoderConfig("ridge")).fit(support, torch.tensor([1, 0]))
    >>> fitted.probabilities(support).argmax(1).tolist()
    [1, 0]
    """
    if config.name not in DECODERS:
        return FunctionDecoder(name=config.name, function=build_decoder(config))
    if config.name not in _INDUCTIVE_FORMS:
        raise MetaDeltaError(
            f"The decoder {config.name} is transductive, and has no form that answers each image "
            f"on its own. Use a config with {', '.join(_INDUCTIVE_FORMS)} or your own module:name."
        )
    return _INDUCTIVE_FORMS[config.name](**_options(DECODERS[config.name], config))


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
