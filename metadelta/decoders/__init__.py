"""Decoders: pure functions from support features, their labels and query features to probabilities.

Labels run from 0 to ways - 1, with any number of examples each. `balanced` says that the queries
are known to hold the same number of each class.
"""

import inspect
from collections.abc import Callable
from functools import partial

from torch import Tensor

from ..config import DecoderConfig
from ..config.plugins import resolve
from ..errors import MetaDeltaError
from ..features import Features
from .kernel import ridge, self_training
from .prototypes import mct, prototypes
from .transport import optimal_transport

Decoder = Callable[[Features, Tensor, Features, bool], Tensor]

DECODERS = {
    decoder.__name__: decoder
    for decoder in (prototypes, mct, optimal_transport, ridge, self_training)
}


def build_decoder(config: DecoderConfig) -> Decoder:
    function = resolve("decoder", config.name, DECODERS)
    try:
        inspect.signature(function).bind("support", "labels", "query", "balanced", **config.options)
    except TypeError as error:
        raise MetaDeltaError(
            f"The decoder {config.name} cannot be called with (support, labels, query, balanced) "
            f"and the options {config.options}: {error}."
        ) from error
    return partial(function, **config.options)
