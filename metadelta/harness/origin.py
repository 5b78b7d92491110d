"""Where an entry's settings come from: our harness's context, or else the bundle's own options."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..config import Config, load_config
from ..data.protocols import PROTOCOLS
from ..errors import MetaDeltaError
from ..files import read_json
from ..processes import process_start_time
from ..schema import parse
from .context import RunContext, TestSize
from .entry import Setting

BUNDLE_CONFIG = "metadelta.yaml"
BUNDLE_TEST_SIZE = "test_size.json"

_CLOSING_SECONDS = 5.0


@dataclass(frozen=True)
class Origin:
    bundle: Path | None = None

    def config(self) -> Config:
        return load_config(file=self.bundle / BUNDLE_CONFIG if self.bundle else None)

    def setting(self, context: RunContext | None) -> Setting:
        if context and "config" in context.options:
            config = parse(Config, context.options["config"], "The config")
        else:
            config = self.config()
        own_deadline = process_start_time() + config.time_budget - _CLOSING_SECONDS
        if context:
            # A rehearsal must not give a bundle more time than the challenge will.
            limits = [context.deadline or own_deadline, *[own_deadline] * bool(self.bundle)]
            context = replace(context, deadline=min(limits))
        elif self.bundle:
            path = self.bundle / BUNDLE_TEST_SIZE
            test = parse(TestSize, read_json(path), str(path))
            size = PROTOCOLS[config.protocol].image_size
            context = RunContext(own_deadline, test, config.protocol, size, True, config.seed)
        else:
            raise MetaDeltaError("Under another harness, submit the zip from 'metadelta bundle'.")
        return Setting(config, context, self.bundle)
