"""Finding examples that are copies of one another, in time that is nearly linear in them."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from .examples import in_chunks
from .model import Model

_NEARLY_THE_SAME = 0.95  # A cosine about the examples' centre.
_SKETCH_WIDTH, _LEAF_SIZE, _TREES = 256, 512, 10


def find_originals(model: Model) -> dict[int, int]:
    """From the row of each labelled example that is a copy to that of an earlier one like it."""
    first: dict[str, int] = {}
    keys = enumerate(model.labelled.keys)
    equal = {row: first[key] for row, key in keys if first.setdefault(key, row) < row}
    # Short vectors often point the same way by chance, so only equal ones count as copies.
    return equal if model.takes_vectors else dict(sorted((_near_copies(model) | equal).items()))


def _near_copies(model: Model) -> dict[int, int]:
    features, found = model.labelled.features, {}
    random = torch.Generator().manual_seed(0)
    projection = torch.randn(sum(features.widths), _SKETCH_WIDTH, generator=random)
    chunks = list(in_chunks(len(features)))
    sketches = torch.cat([model.directions(features[rows]) @ projection for rows in chunks])
    earlier = _closest_earlier(F.normalize(sketches), random)
    for rows in chunks:
        own, other = model.directions(features[rows]), model.directions(features[earlier[rows]])
        for row in (rows.start + torch.where((own * other).sum(1) > _NEARLY_THE_SAME)[0]).tolist():
            if earlier[row] < row:
                found[row] = int(earlier[row])
    return found


def _closest_earlier(sketches: Tensor, random: torch.Generator) -> Tensor:
    """For each row, the closest earlier one that shares a leaf with it in a random projection tree.

    A row with no such neighbour gets itself.
    """
    rows = torch.arange(len(sketches))
    closest, cosines = rows.clone(), torch.zeros(len(rows))
    for _ in range(_TREES if len(rows) > _LEAF_SIZE else 1):
        for leaf in _leaves(sketches, rows, random):
            values, places = (sketches[leaf] @ sketches[leaf].T).tril_(-1).max(1)
            closer = values > cosines[leaf]
            closest[leaf[closer]], cosines[leaf[closer]] = leaf[places[closer]], values[closer]
    return closest


def _leaves(sketches: Tensor, rows: Tensor, random: torch.Generator) -> Iterator[Tensor]:
    """Halve the rows along random directions, until the parts are small. Each part is sorted."""
    if len(rows) <= _LEAF_SIZE:
        yield rows.sort().values
        return
    order = (sketches[rows] @ torch.randn(sketches.shape[1], generator=random)).argsort()
    for half in rows[order].chunk(2):
        yield from _leaves(sketches, half, random)
