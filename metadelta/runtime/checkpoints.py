"""What a run keeps on disk while it trains, so that another can carry on from there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from ..config import Plan
from ..config.schema import parse, plain
from ..encoders.weights import load_metadata, load_weights, save_weights
from ..errors import MetaDeltaError
from ..system.files import read_json, write_json
from .run_log import RunLog

_PLAN = "plan.json"


@dataclass
class Checkpoints:
    """They are a safeguard, so a run goes on without one that cannot be written or read."""

    folder: Path | None
    run_log: RunLog
    resume: bool = False

    def save_plan(self, plan: Plan) -> None:
        if self.folder:
            with self._optional("The plan was not saved"):
                write_json(self.folder / _PLAN, plain(plan))

    def earlier_plan(self) -> Plan | None:
        """The interrupted run's plan, which holds out the classes that no checkpoint saw."""
        if self.resume and self.folder and (path := self.folder / _PLAN).exists():
            with self._optional("The run is planned and trained afresh"):
                return parse(Plan, read_json(path), str(path))
        return None

    def save(self, name: str, state: Mapping[str, Tensor], batches: int) -> None:
        if self.folder:
            with self._optional(f"The checkpoint of {name} was not saved"):
                save_weights(state, self.folder / f"{name}.safetensors", {"batches": str(batches)})

    def restore(self, name: str, module: nn.Module) -> int:
        """Give an encoder or a tail its checkpoint's weights, and return their batch count."""
        if self.folder and (path := self.folder / f"{name}.safetensors").exists():
            with self._optional(f"Worker {name} trains from the start"):
                batches = int(load_metadata(path).get("batches", 0))
                module.load_state_dict(load_weights(path))
                self.run_log.worker(name, checkpoint=batches, batches=batches)
                self.run_log.note(
                    f"Worker {name} carries on from its checkpoint at batch {batches}."
                )
                return batches
        return 0

    @contextmanager
    def _optional(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (MetaDeltaError, OSError) as error:
            self.run_log.note(f"{consequence}: {error}")
