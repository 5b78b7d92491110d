"""From images to every member's features: each distinct image once, over all the devices."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..config import Precision
from ..data.pixels import fingerprints
from ..encoders import Encoder, FrozenEncoder
from ..encoders.inference import usual_batch_size
from ..errors import MetaDeltaError
from ..features import Features
from ..system.devices import (
    decoding_device,
    find_devices,
    free_gpu_memory,
    is_gpu_error,
    leave_out_gpu,
    resident_copy,
    send,
)
from ..training.whitening import whiten
from .cache import FeatureCache
from .member import Member

T = TypeVar("T")

# Embeds images with a member, given with its name. There is one engine for each device, and its
# features may stay there.
Engine = Callable[[str, Member, Tensor], Features]

_MIN_IMAGES_PER_DEVICE = 8  # Fewer images are not worth a second device.
_CHUNK_BATCHES = 4
_CHUNK_RANGE = (128, 2048)  # The last stage of a cascade gets a small part of a chunk.
_GPU_CACHE_SHARE = 0.25  # Cached features may take this share of a card's free memory.


class MemberFailed(MetaDeltaError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"The encoder of {name} {reason}")
        self.name = name


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Lay an unexpected error on one member, so that the others can go on without it."""
    try:
        yield
    except MetaDeltaError:
        raise
    except Exception as error:
        raise MemberFailed(name, f"raised {error!r}.") from error


def local_engine(device: str, precision: Precision) -> Engine:
    """An engine that keeps a fast copy of each encoder on a device, while the original lives."""
    frozen: WeakKeyDictionary[Encoder, FrozenEncoder] = WeakKeyDictionary()

    def embed(name: str, member: Member, images: Tensor) -> Features:
        if member.encoder not in frozen:
            frozen[member.encoder] = FrozenEncoder(member.encoder, device, precision)
        return frozen[member.encoder].on_device(images, member.views)

    return embed


class Embedder:
    """Where a learner computes, and the features that it remembers. Any thread may call it.

    Features are gathered, cached and decoded on the first device. `engines` embed in place of
    this machine's devices.
    """

    def __init__(
        self,
        devices: Sequence[str] = (),
        precision: Precision = "auto",
        cache_megabytes: int = 1024,
        engines: Sequence[Engine] = (),
    ) -> None:
        self._settings = devices, precision, cache_megabytes
        if devices:  # Those named are checked at once. No other card is touched until it is used.
            self._devices = find_devices(devices)
        self.precision, self._given_engines = precision, engines
        self._local_engines: dict[str, Engine] = {}
        self._lock, self._cache_bytes = threading.RLock(), cache_megabytes * 2**20
        self._caches: WeakKeyDictionary[Member, FeatureCache] = WeakKeyDictionary()
        self._residents: WeakKeyDictionary[Encoder, Encoder] = WeakKeyDictionary()
        self._whitenings: WeakKeyDictionary[Member, list[Tensor]] = WeakKeyDictionary()
        self.images_embedded: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy takes no threads or cached features along."""
        return Embedder, self._settings

    @property
    def device(self) -> torch.device:
        """The first device that works."""
        return torch.device(self._devices[0])

    @property
    def chunk_size(self) -> int:
        """How many images to pass in one call, so that every device gets whole batches."""
        images = _CHUNK_BATCHES * sum(usual_batch_size(torch.device(d)) for d in self._devices)
        least, most = _CHUNK_RANGE
        return min(most, max(least, images))

    def __call__(self, images: Tensor, members: Mapping[str, Member]) -> dict[str, Features]:
        """Each member's features of uint8 images, of shape (images, 3, side, side)."""
        images = images.cpu()
        keys = fingerprints(images)

        def features_of(name: str, member: Member) -> Features:
            if member not in self._caches:
                self._caches[member] = FeatureCache(self._cache_room() // len(members))
            return self._caches[member].features(images, keys, partial(self._embed, name, member))

        with self._lock:
            return {name: features_of(name, member) for name, member in members.items()}

    def resident(self, encoder: Encoder) -> Encoder:
        """The encoder on the first device, to which it is uploaded only once."""
        if self.device.type == "cpu":
            return encoder
        with self._lock:
            if encoder not in self._residents:
                self._residents[encoder] = resident_copy(encoder, self.device)
            return self._residents[encoder]

    def retrying(self, work: Callable[[], T]) -> T:
        """Do work on the first device. If that card fails, do it again on the next."""
        while True:
            device = self._devices[0]
            try:
                return work()
            except (RuntimeError, MemberFailed) as error:
                if not self._leaves_out(device, error.__cause__ or error):
                    raise

    def has_overflowed(self, member: Member) -> bool:
        """Whether images that this member has seen may have to be embedded again."""
        return member not in self._caches or self._caches[member].has_overflowed

    @cached_property
    def _devices(self) -> list[str]:
        return find_devices()

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(len(self._given_engines or self._devices))

    def _cache_room(self) -> int:
        if self.device.type != "cuda":
            return self._cache_bytes
        return min(self._cache_bytes, int(_GPU_CACHE_SHARE * free_gpu_memory(self.device)))

    def _leaves_out(self, device: str, error: BaseException) -> bool:
        """Go on without a device, if the error is its own and there is another."""
        with self._lock:
            if not (device.startswith("cuda") and is_gpu_error(error)) or self._devices == [device]:
                return False
            if device == self._devices[0]:
                for on_card in (self._caches, self._residents, self._whitenings):
                    on_card.clear()
            self._devices = [other for other in self._devices if other != device]
            self._local_engines.pop(device, None)
            leave_out_gpu(device, error)
            return True

    def _embed(self, name: str, member: Member, images: Tensor) -> Features:
        start, home = time.monotonic(), decoding_device(self.device)
        with blamed_on(name):
            features = Features.stack([p.to(home) for p in self._shares(name, member, images)])
            # This waits for the device, and so also makes the seconds true.
            is_finite = features.are_finite()
        if not is_finite:
            raise MemberFailed(name, "gave features that are not numbers.")
        self.images_embedded[name] += len(images)
        self.seconds[name] += time.monotonic() - start
        if member not in self._whitenings:
            self._whitenings[member] = [send(matrix, home) for matrix in member.whitening]
        return whiten(features, self._whitenings[member])

    def _shares(self, name: str, member: Member, images: Tensor) -> list[Features]:
        """The features of each device's share of the images."""
        devices = self._devices
        if not all(weight.is_cpu for weight in islice(member.encoder.parameters(), 1)):
            devices = devices[:1]  # An encoder adapted on a card serves one task, and stays there.
        engines = self._given_engines or list(map(self._engine, devices))
        count = min(len(engines), -(-len(images) // _MIN_IMAGES_PER_DEVICE))
        # The first share runs here: another thread would bring a second pool of compute threads.
        ours, *others = images.tensor_split(count)
        jobs = [
            self._threads.submit(engine, name, member, share)
            for engine, share in zip(engines[1:], others, strict=False)
        ]
        parts = [engines[0](name, member, ours)]
        if not self._given_engines:
            errors = zip(devices[1:], [job.exception() for job in jobs], strict=False)
            if any(error and self._leaves_out(device, error) for device, error in errors):
                return self._shares(name, member, images)
        return parts + [job.result() for job in jobs]

    def _engine(self, device: str) -> Engine:
        if device not in self._local_engines:
            self._local_engines[device] = local_engine(device, self.precision)
        return self._local_engines[device]
