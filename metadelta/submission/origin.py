"""Where an entry's settings come from: our harness's context, or else the bundle's own options."""

import math
from dataclasses import dataclass
from pathlib import Path

from ..budget.allowances import FOREIGN_HARNESS_SECONDS
from ..config import Config, WorkerConfig, load_config
from ..config.schema import parse
from ..data.protocols import PROTOCOLS
from ..data.run_context import RunContext, TestSize
from ..encoders import Encoder, build_encoder
from ..encoders.weights import load_weights
from ..errors import MetaDeltaError
from ..system.files import read_json
from ..system.processes import process_start_time

BUNDLE_CONFIG = "metadelta.yaml"
BUNDLE_TEST_SIZE = "test_size.json"
BUNDLE_WEIGHTS = "bundled_weights/"
BUNDLE_PACKAGE = "_bundled_metadelta"  # Private, so that an installed copy cannot shadow it.

# A bundle has its own copy of this package, next to its config.
_BUNDLE = Path(__file__).resolve().parents[2] if __name__.startswith(BUNDLE_PACKAGE) else None


@dataclass(frozen=True)
class Setting:
    """What an entry is run with."""

    config: Config
    context: RunContext
    deadline: float


def find_setting(context: RunContext | None, needs_context: bool = True) -> Setting:
    """Without `needs_context`, a learner that is used outside any challenge has no deadline."""
    given = context.options.get("config") if context else None
    own = _BUNDLE / BUNDLE_CONFIG if _BUNDLE else None
    config = parse(Config, given, "The config") if given else load_config(file=own)
    deadline = process_start_time() + config.time_budget - FOREIGN_HARNESS_SECONDS
    if context:
        if context.deadline:
            # A rehearsal must not give a bundle more time than it will take in the challenge.
            deadline = context.deadline if given else min(deadline, context.deadline)
        return Setting(config, context, deadline)
    if _BUNDLE:
        path = _BUNDLE / BUNDLE_TEST_SIZE
        test = parse(TestSize, read_json(path), str(path))
    elif needs_context:
        raise MetaDeltaError("Under another harness, submit the zip from 'metadelta bundle'.")
    else:
        test, deadline = TestSize(0, 0, 0), math.inf
    size = PROTOCOLS[config.protocol].image_size
    context = RunContext(
        deadline, test, config.protocol, size, True, config.seed, decodes_once=False
    )
    return Setting(config, context, deadline)


def first_encoder(worker: WorkerConfig, seed: int) -> Encoder:
    """With the bundle's weights, where there are any."""
    if _BUNDLE and worker.weights and worker.weights.startswith(BUNDLE_WEIGHTS):
        return build_encoder(worker, state=load_weights(_BUNDLE / worker.weights))
    return build_encoder(worker, seed)
