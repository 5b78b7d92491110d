"""From images to every member's features: each distinct image once, over all the devices."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from torch import Tensor

from ..config import Precision, Views
from ..data.pixels import fingerprints
from ..encoders import FrozenEncoder
from ..errors import MetaDeltaError
from ..features import Features
from ..training.whitening import whiten
from .cache import FeatureCache
from .member import Member

# Embeds images with the named member. There is one for each device.
Engine = Callable[[str, Tensor, Views], Features]

_SMALLEST_SHARE = 8  # Fewer images are not worth a second device.


class MemberFailed(MetaDeltaError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"The encoder of {name} {reason}")
        self.name = name


def checked_features(name: str, embed: Callable[[], Features]) -> Features:
    """Lay the blame on one member, so that the others can go on."""
    try:
        features = embed()
    except MetaDeltaError:
        raise
    except Exception as error:
        raise MemberFailed(name, f"raised {error!r}.") from error
    if not features.are_finite():
        raise MemberFailed(name, "gave features that are not numbers.")
    return features


def local_engine(members: Mapping[str, Member], device: str, precision: Precision) -> Engine:
    frozen: dict[str, FrozenEncoder] = {}

    def embed(name: str, images: Tensor, views: Views) -> Features:
        if name not in frozen:
            frozen[name] = FrozenEncoder(members[name].encoder, device, precision)
        return frozen[name](images, views)

    return embed


class Embedder:
    def __init__(
        self, members: Mapping[str, Member], engines: Sequence[Engine], cache_bytes: int
    ) -> None:
        self._members, self._engines = members, engines
        self._threads = ThreadPoolExecutor(len(engines))
        self._caches = {
            name: FeatureCache(partial(self._embed, name), cache_bytes // len(members))
            for name in members
        }
        self.images_embedded: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)

    def __call__(self, images: Tensor, names: Iterable[str]) -> dict[str, Features]:
        keys = fingerprints(images)
        return {name: self._caches[name].features(images, keys) for name in names}

    def has_overflowed(self, name: str) -> bool:
        """Whether images that it has seen may have to be embedded again."""
        return self._caches[name].has_overflowed

    def forget(self, name: str) -> None:
        """For a member whose views have changed."""
        self._caches[name].clear()

    def _embed(self, name: str, images: Tensor) -> Features:
        start, views = time.monotonic(), self._members[name].views
        count = min(len(self._engines), -(-len(images) // _SMALLEST_SHARE))
        # The first share runs here: another thread would bring a second pool of compute threads.
        ours, *others = images.tensor_split(count)
        jobs = [
            self._threads.submit(e, name, s, views)
            for e, s in zip(self._engines[1:], others, strict=False)
        ]
        features = checked_features(
            name,
            lambda: Features.stack(
                [self._engines[0](name, ours, views), *(job.result() for job in jobs)]
            ),
        )
        self.images_embedded[name] += len(images)
        self.seconds[name] += time.monotonic() - start
        return whiten(features, self._members[name].whitening)
