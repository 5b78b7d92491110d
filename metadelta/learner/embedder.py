"""From images to every member's features: each distinct image once, over all the devices."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..config import Precision
from ..data.pixels import fingerprints
from ..encoders import Encoder, FrozenEncoder
from ..errors import MetaDeltaError
from ..features import Features
from ..system.devices import find_devices
from ..training.whitening import whiten
from .cache import FeatureCache
from .member import Member

# Embeds images with a member, given with its name. There is one engine for each device.
Engine = Callable[[str, Member, Tensor], Features]

_MIN_IMAGES_PER_DEVICE = 8  # Fewer images are not worth a second device.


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
        return frozen[member.encoder](images, member.views)

    return embed


class Embedder:
    """Where a learner computes, and the features that it remembers. Any thread may call it.

    `engines` embed in place of this machine's devices.
    """

    def __init__(
        self,
        devices: Sequence[str] = (),
        precision: Precision = "auto",
        cache_megabytes: int = 1024,
        engines: Sequence[Engine] = (),
    ) -> None:
        self._settings = devices, precision, cache_megabytes
        devices = find_devices(devices)
        self.device, self.precision = torch.device(devices[0]), precision
        self._engines = engines or [local_engine(device, precision) for device in devices]
        self._threads, self._lock = ThreadPoolExecutor(len(self._engines)), threading.Lock()
        self._cache_bytes = cache_megabytes * 2**20
        self._caches: WeakKeyDictionary[Member, FeatureCache] = WeakKeyDictionary()
        self.images_embedded: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy takes no threads or cached features along."""
        return Embedder, self._settings

    def __call__(self, images: Tensor, members: Mapping[str, Member]) -> dict[str, Features]:
        """Each member's features of uint8 images, of shape (images, 3, side, side)."""
        keys, features = fingerprints(images), {}
        with self._lock:
            for name, member in members.items():
                if member not in self._caches:
                    self._caches[member] = FeatureCache(self._cache_bytes // len(members))
                embed = partial(self._embed, name, member)
                features[name] = self._caches[member].features(images, keys, embed)
        return features

    def has_overflowed(self, member: Member) -> bool:
        """Whether images that this member has seen may have to be embedded again."""
        return member not in self._caches or self._caches[member].has_overflowed

    def _embed(self, name: str, member: Member, images: Tensor) -> Features:
        start = time.monotonic()
        count = min(len(self._engines), -(-len(images) // _MIN_IMAGES_PER_DEVICE))
        # The first share runs here: another thread would bring a second pool of compute threads.
        ours, *others = images.tensor_split(count)
        jobs = [
            self._threads.submit(engine, name, member, share)
            for engine, share in zip(self._engines[1:], others, strict=False)
        ]
        with blamed_on(name):
            first = self._engines[0](name, member, ours)
            features = Features.stack([first, *(job.result() for job in jobs)])
        if not features.are_finite():
            raise MemberFailed(name, "gave features that are not numbers.")
        self.images_embedded[name] += len(images)
        self.seconds[name] += time.monotonic() - start
        return whiten(features, member.whitening)
