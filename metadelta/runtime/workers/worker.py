"""A meta-learner. It lives in a process of its own, and does what the controller calls for."""

import copy
import math
import traceback
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...budget.timing import noise, seconds, time_embedding
from ...config import DecoderConfig, Precision, Training, View, WorkerConfig, WorkerPlan
from ...data.batches import Batch
from ...data.tasks import TaskRows
from ...decoders import build_decoder
from ...encoders import Encoder, FrozenEncoder, build_encoder
from ...ensemble import predict_tasks
from ...errors import MetaDeltaError
from ...features import Features
from ...learner import Member
from ...learner.embedder import local_engine
from ...system.devices import decoding_device, resident_copy, set_gpu_arithmetic
from ...system.memory import limited_growth
from ...system.processes import Channel
from ...training.activations import ActivationCache
from ...training.adaptation import adapt
from ...training.loop import Trainer
from ...training.whitening import TAIL_WHITENING_IMAGES, fit_whitening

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
            set_gpu_arithmetic()
        self._encoder = build_encoder(config, state=state)
        self._frozen: FrozenEncoder | None = None
        self._cache: ActivationCache | None = None

    def open_engine(
        self,
        parts: dict[str, tuple[WorkerConfig, dict[str, Tensor]]],
        precision: Precision,
        device: str,
        threads: int,
    ) -> None:
        """Take on a share of meta-testing, with a copy of every member."""
        torch.set_num_threads(threads)
        set_gpu_arithmetic()
        members = {
            name: Member(config, build_encoder(config, state=state), views=())
            for name, (config, state) in parts.items()
        }
        engine = local_engine(device, precision)
        self.embed_as = lambda name, images, views: engine(
            name, replace(members[name], views=views), images
        ).to("cpu")

    def state(self) -> dict[str, Tensor]:
        return {key: value.cpu() for key, value in self._encoder.trained_part.state_dict().items()}

    def use_tail(self, settings: Training, view: View, state: dict[str, Tensor] | None) -> None:
        """Train a copy of the last stages from here on, starting from `state` if one is given."""
        self._cache = self._cache or self._new_cache(self._encoder, settings, view)
        if state:
            self._cache.tail.load_state_dict(state)

    def embed(self, images: Tensor, views: tuple[View, ...], name: str = "") -> Features:
        """The features of some images. With a `name`, a tail can use their activations later."""
        if self._cache:
            return self._cache.embed(images, views, name)
        self._frozen = self._frozen or FrozenEncoder(self._encoder, self._device, self._precision)
        return self._frozen(images, views)

    def embed_by_tail(self, images: Tensor, name: str = "") -> Features:
        assert self._cache
        return Features.of(self._cache.tuned(images, name).cpu())

    def decode(
        self, features: Features, tasks: list[TaskRows], decoder: DecoderConfig, balanced: bool
    ) -> list[Tensor]:
        features = features.to(decoding_device(self._device))
        return predict_tasks(build_decoder(decoder), features, tasks, balanced)

    def learn_whitening(self, sample: Batch, views: tuple[View, ...]) -> tuple[Tensor, ...]:
        return fit_whitening(self.embed(sample.images, views, "sample"), sample.labels)

    def learn_tail_whitening(self, sample: Batch) -> tuple[Tensor, ...]:
        assert self._cache
        rows = torch.arange(
            0, len(sample.labels), math.ceil(len(sample.labels) / TAIL_WHITENING_IMAGES)
        )
        features = Features.of(self._cache.tuned(sample.images, "sample", rows).cpu())
        return fit_whitening(features, sample.labels[rows])

    def begin_training(
        self, settings: Training, view: View, classes: int, done: int, sample: Batch | None
    ) -> None:
        self._trainer = self._new_trainer(self._encoder, settings, view, classes, self._cache)
        self._trainer.done = done
        if sample:
            self._trainer.start_from(sample, "sample")

    def train(self, stretch: Iterable[Batch], batches: int) -> list[float]:
        """`batches` is the length of the schedule, which shrinks if time runs short."""
        self._frozen, self._trainer.batches = None, batches
        return self._trainer.learn(stretch)

    def time_embedding(self, image_size: int, view: View) -> tuple[float, list[int]]:
        """Return the seconds for one image, and the widths of its feature blocks."""
        widths = self.embed(noise(1, image_size), (view,)).widths
        assert self._frozen
        return time_embedding(self._frozen, image_size, view), widths

    def time_tail(self, image_size: int, view: View) -> float:
        """Return the seconds that a tuned tail adds to one image."""
        cache = self._new_cache(self._same_network(), self._config.training, view)
        images = noise(cache.frozen.timing_batch_size(image_size, view), image_size)
        activations = cache.frozen.trunk(images, view)
        return seconds(lambda: cache.frozen.tail(activations).sum().item()) / len(images)

    def time_training(self, image_size: int, view: View, classes: int, deep: bool = False) -> float:
        """Return the seconds for one batch, where there are so many training classes."""
        settings = WorkerPlan((view,), batches=1, deep=deep).training(self._config)
        labels = torch.arange(min(classes, settings.classes)).repeat_interleave(settings.images)
        batch, cache = Batch(noise(len(labels), image_size), labels), None
        encoder = self._same_network() if settings.tuned_weight else copy.deepcopy(self._encoder)
        if settings.tuned_weight:
            cache = self._new_cache(encoder, settings, view)
        trainer = self._new_trainer(encoder, settings, view, settings.classes, cache)
        return seconds(lambda: trainer.learn([batch]))

    def time_deep_training(self, image_size: int, view: View, classes: int) -> float:
        return self.time_training(image_size, view, classes, deep=True)

    def time_adaptation(self, image_size: int, view: View) -> float:
        """Return the seconds for one task."""
        labels = torch.arange(4).repeat(_TIMED_SHOTS)
        support = Batch(noise(len(labels), image_size), labels)
        encoder, where = resident_copy(self._encoder, self._device), (self._device, self._precision)
        return seconds(lambda: adapt(encoder, self._config, support, view, *where))

    def _same_network(self) -> Encoder:
        return Encoder(self._encoder.network, self._encoder.blocks).eval()

    def _new_cache(self, encoder: Encoder, settings: Training, view: View) -> ActivationCache:
        encoder.tail = encoder.copy_of_last_stages(settings.stages)
        return ActivationCache(encoder, settings, view, self._device, self._precision)

    def _new_trainer(
        self,
        encoder: Encoder,
        settings: Training,
        view: View,
        classes: int,
        cache: ActivationCache | None,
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
            cache=cache,
        )


def serve(channel: Channel) -> None:
    """The whole life of a local worker process on a CPU."""
    worker = Worker()
    with suppress(EOFError, ConnectionError):
        while True:
            call = channel.receive()
            with limited_growth():
                outcome = worker.handle(*call)
            channel.send(outcome)


def serve_on_gpu(channel: Channel) -> None:
    """The same for a card. Its address space has no limit, as CUDA maps far more than it uses.

    A call to `train` gives the number of its batches. They follow one by one, and are read while
    the card works on the earlier ones.
    """
    worker, reader = Worker(), ThreadPoolExecutor(1)
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = channel.receive()
            coming = []
            if method == "train":
                coming = [reader.submit(channel.receive) for _ in range(arguments[0])]
                arguments = (batch.result() for batch in coming), *arguments[1:]
            outcome = worker.handle(method, arguments)
            wait(coming)  # After an error, the rest of the batches are still on their way.
            channel.send(outcome)
