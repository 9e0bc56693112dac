"""A built-in game seen from above."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

PIXELS = 448  # the side of a picture: twice the 224 that most image encoders take
MIN_EXTENT = 1.2  # a picture shows at least ± this, a little more than the square within ±1


class Disc(NamedTuple):
    """A circle in a picture of the game."""

    x: float
    y: float
    radius: float
    colour: str


def draw(discs: list[Disc]) -> np.ndarray:
    """An RGB image of the discs, zoomed out until all of them fit."""
    extent = max(MIN_EXTENT, *(max(abs(disc.x), abs(disc.y)) + disc.radius for disc in discs))
    image = Image.new("RGB", (PIXELS, PIXELS), "white")
    canvas, middle, zoom = ImageDraw.Draw(image), PIXELS / 2, PIXELS / 2 / extent
    canvas.rectangle([middle - zoom, middle - zoom, middle + zoom, middle + zoom], outline="lightgray", width=2)
    for disc in discs:
        canvas.circle((middle + disc.x * zoom, middle - disc.y * zoom), disc.radius * zoom, disc.colour)
    return np.array(image)
