"""Pages that show images beside the examples most like them."""

import base64
import heapq
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2

from ...data.io.images import upright_rgb
from ...errors import MetaDeltaError
from ...system.files import atomic
from ..model import Model
from .predictions import Prediction

SHOWN = 40

_NEIGHBOURS, _THUMBNAIL = 4, 160

Figure = tuple[Path, str]  # An image and its caption.


def write_gallery(model: Model, predictions: Iterable[Prediction], path: Path) -> None:
    """Write the least confident predictions as a page. The caller holds its lock."""
    readable = (prediction for prediction in predictions if prediction.readable)
    figures = [
        (p.file, f"{p.label}, {p.confidence:.0%}" if p.confidence else p.label)
        for p in heapq.nsmallest(SHOWN, readable, key=lambda p: p.confidence or 0)
    ]
    write_page("gallery.html", path, rows=beside_nearest(model, figures))


def beside_nearest(model: Model, figures: Sequence[Figure]) -> list[list[Figure]]:
    """A row for each figure: itself, and then its nearest examples with their labels."""
    features = model.embed_all([file for file, _ in figures], lambda _: None)
    return [
        [figure, *((Path(example.image), str(example.label)) for example in examples)]
        for figure, examples in zip(figures, model.nearest(features, _NEIGHBOURS), strict=True)
    ]


def write_page(template: str, path: Path, **values: object) -> None:
    """Write one self-contained HTML file. The caller holds its lock."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    page = environment.get_template(template).render(thumbnail=_thumbnail, **values)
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
