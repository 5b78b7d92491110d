"""Draws the challenge of `make demo`: letters that are turned, coloured and scribbled over.

python tools/make_demo_data.py FOLDER

Pretrained features follow the colours and the scribbles, so meta-training has much to teach.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

from metadelta.data.layout import write_dataset, write_splits

SIDE = 64
IMAGES_PER_CLASS = 40
ALPHABETS = {"LATIN": "ABCEFGHJKLMPQRSTVXYZ2345&?", "GREEK": "αβδζηθλμξπσφψω"}
FONT = Path(get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf")

random = np.random.default_rng(0)


def colour(low: int, high: int) -> tuple[int, ...]:
    return tuple(random.integers(low, high, 3).tolist())


def letter(character: str) -> Image.Image:
    paper, ink = random.permutation([colour(150, 256), colour(0, 100)]).tolist()
    image = Image.new("RGB", (SIDE, SIDE), tuple(paper))
    pen, font = ImageDraw.Draw(image), ImageFont.truetype(FONT, int(random.integers(34, 50)))
    pen.text(tuple(SIDE / 2 + random.uniform(-6, 6, 2)), character, tuple(ink), font, anchor="mm")
    for _ in range(5):
        pen.line(random.uniform(0, SIDE, 4).tolist(), colour(0, 256), width=2)
    return image.rotate(random.uniform(-45, 45), Image.Resampling.BICUBIC, fillcolor=tuple(paper))


def main(root: Path) -> None:
    for name, alphabet in ALPHABETS.items():
        examples = ((letter(each), each) for each in alphabet for _ in range(IMAGES_PER_CLASS))
        write_dataset(root / name, examples, suffix=".png")
    write_splits(root, ["LATIN"], ["GREEK"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
