"""Builds `sample_data/`. Needs scikit-learn and scikit-image, for the pictures that they ship.

python tools/make_sample_data.py sample_data
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import skimage.data
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageEnhance, ImageFont
from sklearn.datasets import load_digits

from metadelta.data.layout import write_dataset, write_splits

SIDE = 64
IMAGES_A_CLASS = 28
FONTS = sorted(
    font
    for font in Path(get_data_path(), "fonts", "ttf").glob("DejaVu*.ttf")
    if "Display" not in font.name
)

random = np.random.default_rng(0)
Examples = Iterator[tuple[Image.Image, str]]


def drawn(makers: dict[str, Callable[[], Image.Image]]) -> Examples:
    for name, make in makers.items():
        for _ in range(IMAGES_A_CLASS):
            yield make(), name


def digits() -> Examples:
    source = load_digits()
    for digit in (1, 3, 5, 7, 8, 9):
        for pixels in source.images[source.target == digit][:IMAGES_A_CLASS]:
            yield Image.fromarray((255 - pixels * 255 / 16).astype(np.uint8)), str(digit)


def colour(low: int, high: int) -> tuple[int, ...]:
    return tuple(random.integers(low, high, 3).tolist())


def glyph(character: str) -> Image.Image:
    paper = colour(150, 256)
    image = Image.new("RGB", (SIDE, SIDE), paper)
    font = ImageFont.truetype(FONTS[random.integers(len(FONTS))], int(random.integers(34, 52)))
    centre = tuple(SIDE / 2 + random.uniform(-5, 5, 2))
    ImageDraw.Draw(image).text(centre, character, colour(0, 110), font, anchor="mm")
    return image.rotate(random.uniform(-20, 20), Image.Resampling.BICUBIC, fillcolor=paper)


def polygon(corners: int) -> Image.Image:
    image = Image.new("RGB", (4 * SIDE, 4 * SIDE), colour(0, 100))
    x, y = 2 * SIDE + random.uniform(-25, 25, 2)
    circle = (x, y, random.uniform(60, 100))
    ImageDraw.Draw(image).regular_polygon(circle, corners, random.uniform(0, 360), colour(130, 256))
    return image.reduce(4)


def crop(photo: Image.Image) -> Image.Image:
    side = min(photo.size) * random.uniform(0.2, 0.45)
    left, top = (random.uniform(0.1 * limit, 0.9 * limit - side) for limit in photo.size)
    patch = photo.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
    return ImageEnhance.Brightness(patch).enhance(random.uniform(0.7, 1.3))


def glyphs(characters: str) -> Examples:
    return drawn({character: partial(glyph, character) for character in characters})


def crops(*names: str) -> Examples:
    photos = {name: Image.fromarray(getattr(skimage.data, name)()).convert("L") for name in names}
    return drawn({name: partial(crop, photo) for name, photo in photos.items()})


def main(root: Path) -> None:
    train = {
        "LETTERS": glyphs("ABEGKR"),
        "POLYGONS": drawn({f"{n} corners": partial(polygon, n) for n in (3, 4, 5, 6, 8, 24)}),
        "TEXTURES": crops("brick", "grass", "gravel", "text", "cell", "hubble_deep_field"),
    }
    test = {
        "DIGITS": digits(),
        "GREEK": glyphs("αδζξσφ"),
        "PHOTOS": crops("astronaut", "camera", "chelsea", "coffee", "rocket", "retina"),
    }
    for name, examples in (train | test).items():
        write_dataset(root / name, examples, suffix=".png" if name == "DIGITS" else ".jpg")
    write_splits(root, list(train), list(test))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
