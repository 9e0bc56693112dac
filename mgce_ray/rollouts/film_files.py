"""A camera's pictures as a GIF, an MP4 or an animated WebP."""

import io
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mgce_ray.common.errors import UserError
from mgce_ray.games.camera import Camera

SLOWEST_RATE = 2  # frames a second
LAST_FRAME_MS = 1000  # a film that loops pauses at its end, which is where a failure shows
_PILLOW_OPTIONS: dict[str, dict[str, Any]] = {".gif": {}, ".webp": {"quality": 60, "method": 1}}


def film_format(name: str) -> str:
    """The suffix of the file `name`. Raises `UserError` unless such a film can be written."""
    suffix = Path(name).suffix.lower()
    if suffix not in (*_PILLOW_OPTIONS, ".mp4"):
        raise UserError(f"{name!r} is not a film's name. End it in .gif, .mp4 or .webp.")
    if suffix == ".mp4" and not find_spec("imageio_ffmpeg"):
        raise UserError("an MP4 needs FFmpeg. Run `pip install 'mgce-ray[video]'`, or write a .gif.")
    return suffix


def encode_film(camera: Camera, suffix: str, slowest_rate: float = SLOWEST_RATE) -> bytes:
    """The file with this `suffix`. It is sped up if the game's own speed gives fewer frames a second than that rate."""
    rate = max(camera.rate, slowest_rate)
    if suffix == ".mp4":
        return _mp4(camera, rate)
    pictures, file = camera.pictures(), io.BytesIO()
    durations = [round(1000 / rate)] * (len(camera) - 1) + [LAST_FRAME_MS]
    options = {"save_all": True, "append_images": pictures, "duration": durations, "loop": 0}
    next(pictures).save(file, suffix[1:], **options, **_PILLOW_OPTIONS[suffix])
    return file.getvalue()


def _mp4(camera: Camera, rate: float) -> bytes:
    import imageio_ffmpeg

    with tempfile.TemporaryDirectory() as folder:
        file, size = Path(folder, "film.mp4"), next(camera.pictures()).size
        # H.264 needs even sides.
        writer = imageio_ffmpeg.write_frames(str(file), size, fps=rate, macro_block_size=2, ffmpeg_log_level="error")
        writer.send(None)
        for picture in camera.pictures():
            writer.send(picture.tobytes())
        writer.close()
        return file.read_bytes()
