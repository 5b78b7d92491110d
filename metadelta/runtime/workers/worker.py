"""A meta-learner. It lives in a process of its own, and does what the controller calls for."""

import copy
import traceback
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...budget.timing import noise, seconds, time_embedding
from ...config import DecoderConfig, Precision, Training, View, WorkerConfig
from ...data.batches import Batch
from ...data.tasks import TaskRows
from ...decoders import build_decoder
from ...encoders import Encoder, FrozenEncoder, build_encoder
from ...ensemble import predict_tasks
from ...errors import MetaDeltaError
from ...features import Features
from ...learner import Member
from ...learner.embedder import local_engine
from ...system.memory import limited_growth
from ...system.processes import Channel
from ...training.adaptation import adapt
from ...training.loop import Trainer
from ...training.whitening import fit_whitening

_TIMED_SHOTS = 16


class Worker:
    def handle(self, method: str, arguments: tuple[Any, ...]) -> tuple[str, Any]:
        """Answer one call, whatever the transport: ("done", result), or else what went wrong."""
        try:
            return "done", getattr(self, method)(*arguments)
        except MetaDeltaError as error:
            return "refused", str(error)
        except Exception:
            return "failed", traceback.format_exc()

    def open(
        self,
        config: WorkerConfig,
        state: dict[str, Tensor],
        precision: Precision,
        seed: int,
        device: str,
        threads: int,
    ) -> None:
        torch.set_num_threads(threads)
        torch.manual_seed(seed)
        self._config, self._precision, self._seed = config, precision, seed
        self._device = torch.device(device)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        self._encoder = build_encoder(config, state=state)
        self._frozen: FrozenEncoder | None = None

    def open_engine(
        self,
        parts: dict[str, tuple[WorkerConfig, dict[str, Tensor], tuple[View, ...]]],
        precision: Precision,
        device: str,
        threads: int,
    ) -> None:
        """Take on a share of meta-testing, with a copy of every member."""
        torch.set_num_threads(threads)
        members = {
            name: Member(config, build_encoder(config, state=state), views)
            for name, (config, state, views) in parts.items()
        }
        engine = local_engine(device, precision)
        self.embed_as = lambda name, images, views: engine(
            name, replace(members[name], views=views), images
        )

    def state(self) -> dict[str, Tensor]:
        return {key: value.cpu() for key, value in self._encoder.state_dict().items()}

    def embed(self, images: Tensor, views: tuple[View, ...]) -> Features:
        self._frozen = self._frozen or FrozenEncoder(self._encoder, self._device, self._precision)
        return self._frozen(images, views)

    def decode(
        self, features: Features, tasks: list[TaskRows], decoder: DecoderConfig, balanced: bool
    ) -> list[Tensor]:
        return predict_tasks(build_decoder(decoder), features.to(self._device), tasks, balanced)

    def learn_whitening(self, sample: Batch, views: tuple[View, ...]) -> tuple[Tensor, ...]:
        return fit_whitening(self.embed(sample.images, views), sample.labels)

    def begin_training(self, settings: Training, view: View, classes: int, done: int) -> None:
        self._trainer = self._new_trainer(self._encoder, settings, view, classes)
        self._trainer.done = done

    def train(self, stretch: list[Batch], batches: int) -> list[float]:
        """`batches` is the length of the schedule, which shrinks if time runs short."""
        self._frozen, self._trainer.batches = None, batches
        return self._trainer.learn(stretch)

    def time_embedding(self, image_size: int, view: View) -> tuple[float, list[int]]:
        """Return the seconds an image, and the widths of its feature blocks."""
        sample = self.embed(noise(1, image_size), (view,))
        assert self._frozen
        return time_embedding(self._frozen, image_size, view), sample.widths

    def time_training(self, image_size: int, view: View) -> float:
        """Return the seconds a batch."""
        settings = replace(self._config.training, max_batches=1)
        labels = torch.arange(settings.classes).repeat_interleave(settings.images)
        batch = Batch(noise(len(labels), image_size), labels)
        trainer = self._new_trainer(copy.deepcopy(self._encoder), settings, view, settings.classes)
        trainer.learn([batch])
        return seconds(lambda: trainer.learn([batch]))

    def time_adaptation(self, image_size: int, view: View) -> float:
        """Return the seconds a task."""
        labels = torch.arange(4).repeat(_TIMED_SHOTS)
        support = Batch(noise(len(labels), image_size), labels)
        where = self._device, self._precision
        return seconds(lambda: adapt(self._encoder, self._config, support, view, *where))

    def _new_trainer(
        self, encoder: Encoder, settings: Training, view: View, classes: int
    ) -> Trainer:
        return Trainer(
            encoder,
            settings,
            view=view,
            classes=classes,
            batches=settings.max_batches,
            device=self._device,
            precision=self._precision,
            seed=self._seed,
            update_statistics=not self._config.pretrained,
        )


def serve(channel: Channel) -> None:
    """The whole life of a local worker process."""
    worker = Worker()
    with suppress(EOFError, ConnectionError):
        while True:
            call = channel.receive()
            # CUDA maps far more than it uses.
            with nullcontext() if torch.cuda.is_available() else limited_growth():
                outcome = worker.handle(*call)
            channel.send(outcome)
