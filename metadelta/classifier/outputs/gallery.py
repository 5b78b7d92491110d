"""A page of the least confident predictions, each beside the examples most like it."""

import base64
import heapq
import io
from collections.abc import Iterable
from pathlib import Path

import jinja2

from ...data.io.images import upright_rgb
from ...errors import MetaDeltaError
from ...system.files import atomic
from ..model import Model
from .predictions import Prediction

_SHOWN, _NEIGHBOURS, _THUMBNAIL = 40, 4, 160


def write_gallery(model: Model, predictions: Iterable[Prediction], path: Path) -> None:
    """Write one self-contained HTML file. The caller holds its lock."""
    readable = (prediction for prediction in predictions if prediction.readable)
    doubtful = heapq.nsmallest(_SHOWN, readable, key=lambda p: p.confidence or 0)
    features = model.embed_all([prediction.file for prediction in doubtful], lambda _: None)
    neighbours = [
        [(Path(example.image), example.label) for example in examples]
        for examples in model.nearest(features, _NEIGHBOURS)
    ]
    source = Path(__file__).with_name("gallery.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    page = template.render(rows=list(zip(doubtful, neighbours, strict=True)), thumbnail=_thumbnail)
    with atomic(path, locked=True) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _thumbnail(file: Path) -> str:
    """Return a data URL, or nothing for an example that has moved, as a model holds no pixels."""
    try:
        image = upright_rgb(file, at_least=_THUMBNAIL)
    except MetaDeltaError:
        return ""
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(content := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
