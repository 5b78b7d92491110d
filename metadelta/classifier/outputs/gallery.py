"""A page of the least confident predictions, each beside the examples most like it."""

import base64
import heapq
import io
from collections.abc import Iterable
from pathlib import Path

import jinja2

from ...data.io.chunks import read_all
from ...data.io.images import upright_rgb
from ...errors import MetaDeltaError
from ..examples import embed
from ..model import Model
from .predictions import UNREADABLE, Prediction

_SHOWN, _NEIGHBOURS, _THUMBNAIL = 40, 4, 160


def render_gallery(model: Model, predictions: Iterable[Prediction]) -> str:
    readable = (p for p in predictions if p.confidence is not None or p.label != UNREADABLE)
    doubtful = heapq.nsmallest(_SHOWN, readable, key=lambda p: p.confidence or 0)
    examples, neighbours = model.labelled, []
    for pixels in read_all([p.file for p in doubtful], model.input_shape):
        likeness = model.likeness(embed(model.learner, pixels))
        for rows in likeness.topk(min(_NEIGHBOURS, len(examples))).indices.tolist():
            neighbours.append(
                [(Path(examples.names[r]), model.classes[examples.labels[r]]) for r in rows]
            )
    source = Path(__file__).with_name("gallery.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    page = template.render(rows=list(zip(doubtful, neighbours, strict=True)), thumbnail=_thumbnail)
    return page.encode(errors="replace").decode()


def _thumbnail(file: Path) -> str:
    """Empty for an example that has moved: a model holds no pixels."""
    try:
        image = upright_rgb(file, at_least=_THUMBNAIL)
    except MetaDeltaError:
        return ""
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(content := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
