"""Remembering the features of images, by their content."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..features import Features
from ..system.memory import spare_memory


class FeatureCache:
    """One encoder's features for the most recently used images, within a number of bytes.

    They stay on the device that they came on. It drops half of them whenever memory is short.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._rows: OrderedDict[bytes, Tensor] = OrderedDict()
        self.has_overflowed = False
        self._widths: list[int] = []
        self._weights: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self._rows)

    def features(
        self, images: Tensor, keys: Sequence[bytes], embed: Callable[[Tensor], Features]
    ) -> Features:
        """The features of these images. Those whose keys are new go through `embed`."""
        missing = {key: row for row, key in enumerate(keys) if key not in self._rows}
        if missing:
            fresh = embed(images[list(missing.values())])
            self._widths, self._weights = fresh.widths, fresh.weights
            rows = torch.cat(fresh.blocks, dim=1)
            if not self._max_bytes and len(missing) == len(keys):
                self.has_overflowed = True
                return Features(rows.split(self._widths, dim=1), self._weights)
            self._rows.update(zip(missing, map(Tensor.clone, rows), strict=True))
        table = torch.stack([self._rows[key] for key in keys])
        for key in keys:
            self._rows.move_to_end(key)
        room = self._max_bytes // table[0].nbytes
        if missing and room and spare_memory() < 0:
            room = min(room, len(self._rows) // 2)
        while len(self._rows) > room:
            self._rows.popitem(last=False)
            self.has_overflowed = True
        return Features(table.split(self._widths, dim=1), self._weights)
