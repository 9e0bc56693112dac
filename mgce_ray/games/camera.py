"""Taking pictures of one episode while an arena plays it."""

import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mgce_ray.common.errors import UserError
from mgce_ray.common.watchdog import starting
from mgce_ray.games.global_generators import seeded
from mgce_ray.games.rendering import remedy_for

USUAL_RATE = 10  # steps a second, for a game that does not say
FASTEST_RATE = 50  # frames a second; browsers slow down a GIF that is quicker


class RenderError(UserError):
    """The game gave no picture."""


class _Frame(NamedTuple):
    moment: int
    size: tuple[int, int]
    pixels: bytes  # compressed, since a thousand raw frames take a gigabyte


class Camera:
    """Films the start of an episode, its end, and evenly spaced moments between them.

    Args:
        most_frames: a longer episode is thinned out to this many.
        longest_side: a larger picture is shrunk to fit, in pixels.
        steps: how many the episode is expected to have, so that no picture is taken in vain.
    """

    episode = 0  # its place in the batch

    def __init__(self, most_frames: int, longest_side: float = math.inf, steps: int = 0) -> None:
        self._most, self._longest_side, self._steps = most_frames, longest_side, steps
        self._frames: list[_Frame] = []
        self._bits = np.random.MT19937(0)

    def __len__(self) -> int:
        return len(self._frames)

    @property
    def rate(self) -> float:
        """The frames a second that show the game at its own speed."""
        return self._step_rate / self._stride

    def begin(self, render: Callable[[], Any], step_rate: float | None = None) -> None:
        """The episode has been reset. `render` draws it, and `step_rate` is its game's `render_fps`."""
        self._step_rate, self._moment, self._frames = step_rate or USUAL_RATE, 0, []
        self._stride = math.ceil(max(self._step_rate / FASTEST_RATE, self._steps / (self._most - 1)))
        with starting():  # the first picture loads a graphics library
            self._take(render)

    def follow(self, render: Callable[[], Any], is_last: bool) -> None:
        """The episode has advanced."""
        self._moment += 1
        is_due = is_last or self._moment % self._stride == 0
        if is_due and len(self._frames) == self._most:
            self._stride *= 2
            self._frames = [frame for frame in self._frames if frame.moment % self._stride == 0]
        if is_last or self._moment % self._stride == 0:
            self._take(render)

    def pictures(self) -> Iterator[Image.Image]:
        """All at the size of the first."""
        for frame in self._frames:
            image = Image.frombytes("RGB", frame.size, zlib.decompress(frame.pixels))
            yield image if frame.size == self._frames[0].size else image.resize(self._frames[0].size)

    def _take(self, render: Callable[[], Any]) -> None:
        try:
            with seeded(self._bits, self._moment):  # what it draws at random must not change the episode
                picture = render()
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
            raise RenderError(f"drawing the game raised {cause}. {remedy_for(error)}") from error
        image = _as_image(picture)
        if (factor := math.ceil(max(image.size) / self._longest_side)) > 1:
            image = image.reduce(factor)
        self._frames.append(_Frame(self._moment, image.size, zlib.compress(image.tobytes(), 1)))


def _as_image(picture: Any) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture.convert("RGB")
    if isinstance(picture, np.ndarray) and picture.size and picture.dtype.kind in "iuf":
        pixels = picture[..., 0] if picture.shape[2:] == (1,) else picture
        if pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,)):
            if pixels.dtype != np.uint8:
                is_share = pixels.dtype.kind == "f" and pixels.max() <= 1
                pixels = np.clip(pixels * 255 if is_share else pixels, 0, 255).astype(np.uint8)
            return Image.fromarray(pixels if pixels.ndim == 2 else pixels[..., :3]).convert("RGB")
    raise RenderError(f"the game's render() gave {type(picture).__name__}, not a picture. {remedy_for(None)}")
