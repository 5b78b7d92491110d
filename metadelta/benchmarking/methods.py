"""The methods that a benchmark compares."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from ..config import DecoderConfig
from ..config.plugins import is_plugin
from ..decoders import (
    DECODERS,
    Decoder,
    InductiveDecoder,
    as_function,
    build_decoder,
    build_inductive_decoder,
)
from ..errors import MetaDeltaError

OURS = "metadelta"
# The published methods, and their decoders.
BASELINES = {
    "protonet": "prototypes",
    "simpleshot": "simpleshot",
    "linear_head": "linear_head",
    "mct": "mct",
    "metadelta++": "optimal_transport",
    "tim": "tim",
    "pt_map": "pt_map",
}

Choice = str | Decoder | InductiveDecoder
Choices = Choice | Iterable[Choice] | Mapping[str, Choice]


@dataclass(frozen=True)
class Method:
    """One row of the table."""

    name: str
    setting: Literal["inductive", "transductive"]
    decoder: Decoder
    is_ours: bool = False  # Ours reads every encoder's blocks, and the others one last layer.
    is_baseline: bool = False  # Unlike a user's decoder, it can run in another process.


def named_choices(choices: Choices | None) -> dict[str, Choice]:
    """Give each choice its name in the table. None is MetaDelta and all the baselines."""
    if choices is None:
        choices = [OURS, *BASELINES]
    if isinstance(choices, str) or not isinstance(choices, Iterable):
        choices = [choices]
    if isinstance(choices, Mapping):
        named = {str(name): choice for name, choice in choices.items()}
    else:
        named = {}
        for choice in choices:
            name = getattr(choice, "__name__", type(choice).__name__)
            name = choice if isinstance(choice, str) else name
            if named.setdefault(name, choice) != choice:
                raise MetaDeltaError(f"Two methods are called {name}. Name them in a dict.")
    if not named:
        raise MetaDeltaError("Give at least one method, or none for all.")
    return named


def build_methods(choices: Mapping[str, Choice], ours: DecoderConfig) -> list[Method]:
    """The inductive methods come first. `ours` is MetaDelta's decoder."""
    methods = [method for name, choice in choices.items() for method in _forms(name, choice, ours)]
    return sorted(methods, key=lambda method: method.setting)


def _forms(name: str, choice: Choice, ours: DecoderConfig) -> list[Method]:
    if isinstance(choice, InductiveDecoder):
        return [Method(name, "inductive", as_function(choice))]
    if callable(choice) and not isinstance(choice, type):
        return [Method(name, "transductive", choice)]
    if choice == OURS:
        forms = [Method(name, ours.setting, build_decoder(ours), is_ours=True)]
        if ours.setting == "transductive":
            with suppress(MetaDeltaError):  # Some transductive decoders have no inductive form.
                decoder = as_function(build_inductive_decoder(ours))
                forms.append(Method(name, "inductive", decoder, is_ours=True))
        return forms
    if isinstance(choice, str) and (choice in BASELINES or choice in DECODERS or is_plugin(choice)):
        config = DecoderConfig(BASELINES.get(choice, choice))
        return [
            Method(name, config.setting, build_decoder(config), is_baseline=choice in BASELINES)
        ]
    raise MetaDeltaError(
        f"Unknown method {choice!r}. Choose from {', '.join([OURS, *BASELINES])}, or give a "
        "decoder: its name, module:name, a function or an InductiveDecoder."
    )
