"""A meta-learner. It lives in a process of its own, and does what the controller calls for."""

import copy
import traceback
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ..config import DecoderConfig, Precision, View, WorkerConfig
from ..data.pool import Batch
from ..data.tasks import TaskRows
from ..decoders import build_decoder
from ..encoders import Encoder, FrozenEncoder, build_encoder
from ..ensemble import predict_tasks
from ..errors import MetaDeltaError
from ..features import Features
from ..learner import Member
from ..learner.embedder import local_engine
from ..processes import Channel
from ..training.adaptation import adapt
from ..training.loop import Trainer
from ..training.whitening import fit_whitening
from .stopwatch import noise, seconds, time_embedding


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
        self.embed_as = local_engine(members, device, precision)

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

    def begin_training(self, view: View, classes: int, batches: int) -> None:
        self._trainer = self._new_trainer(self._encoder, view, classes, batches)

    def train(self, batch: Batch) -> float:
        self._frozen = None
        return self._trainer.step(batch)

    def time_embedding(self, image_size: int, view: View) -> tuple[float, Features]:
        """Return the seconds an image, and one image's features."""
        sample = self.embed(noise(1, image_size), (view,))
        assert self._frozen
        return time_embedding(self._frozen, image_size, view), sample

    def time_training(self, image_size: int, view: View) -> float:
        """Return the seconds a batch."""
        settings = self._config.training
        labels = torch.arange(settings.classes).repeat_interleave(settings.images)
        batch = Batch(noise(len(labels), image_size), labels)
        trainer = self._new_trainer(copy.deepcopy(self._encoder), view, settings.classes, batches=1)
        trainer.step(batch)
        return seconds(lambda: trainer.step(batch))

    def time_adaptation(self, image_size: int, view: View) -> float:
        """Return the seconds a task."""
        settings = self._config.adaptation
        images, labels = noise(4, image_size), torch.arange(4)
        where = self._device, self._precision
        return seconds(lambda: adapt(self._encoder, images, labels, settings, view, *where))

    def _new_trainer(self, encoder: Encoder, view: View, classes: int, batches: int) -> Trainer:
        return Trainer(
            encoder,
            self._config.training,
            view=view,
            classes=classes,
            batches=batches,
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
            channel.send(worker.handle(*channel.receive()))
