"""Getting a game to draw pictures, with no window and on a machine that has no screen."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes.util import find_library
from functools import cache
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np

from mgce_ray.games.training_wrappers import layers

RENDER_MODE = "rgb_array"
COARSE_SHADOW_PIXELS = 1024
SCREENS = ("DISPLAY", "WAYLAND_DISPLAY")
_NO_WINDOWS = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "MPLBACKEND": "Agg",
}
_DRAW_NOTHING = ("gymnasium.core", "gymnasium.wrappers.common", "pettingzoo.utils")  # base classes and plain wrappers
# By the name of a library that a traceback passes through.
_REMEDIES = {
    "mujoco": (
        "Without a screen, MuJoCo needs OSMesa or EGL. On Debian and Ubuntu: `apt-get install libosmesa6`, and leave "
        "MUJOCO_GL unset."
    ),
    "pyglet": "Without a screen, pyglet needs EGL. On Debian and Ubuntu: `apt-get install libegl1 libglu1-mesa`.",
}


@contextmanager
def offscreen(hide_screen: bool = False) -> Iterator[None]:
    """In the body, the usual graphics libraries draw into memory. With `hide_screen`, no other can find one either."""
    before = dict(os.environ)
    for name in SCREENS if hide_screen else ():
        os.environ.pop(name, None)
    changes = dict(_NO_WINDOWS)
    if sys.platform == "linux" and not any(map(os.environ.get, SCREENS)):
        changes["PYGLET_HEADLESS"] = "true"
        if not os.environ.get("MUJOCO_GL") and find_spec("mujoco") and (backend := _mujoco_backend()):
            changes["MUJOCO_GL"] = backend
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update({name: before[name] for name in (*changes, *SCREENS) if name in before})


@cache
def _mujoco_backend() -> str | None:
    """EGL is quicker on a GPU. Without one it may be installed and yet have no driver."""
    if (platform := os.environ.get("PYOPENGL_PLATFORM")) in ("egl", "osmesa"):
        return platform
    libraries = ["EGL", "OSMesa"] if os.path.exists("/dev/nvidiactl") else ["OSMesa", "EGL"]
    return next((name.lower() for name in libraries if find_library(name)), None)


def has_render(env: Any) -> bool:
    """Whether the game `env`, or one of its wrappers, has a `render` of its own."""
    modules = [str(getattr(type(layer).render, "__module__", "")) for layer in layers(env)]
    return not all(module.startswith(_DRAW_NOTHING) for module in modules)


def rendered(env: Any) -> Any:
    """What `env` looks like now, even if its factory takes no `render_mode`. Its generator is left as it was."""
    game = env.unwrapped
    mode, generator = getattr(game, "render_mode", None), getattr(game, "_np_random", None)
    bits = generator.bit_generator if isinstance(generator, np.random.Generator) else None
    state = bits and bits.state
    _set_mode(game, RENDER_MODE)
    _coarsen_mujoco(game)
    try:
        return env.render()
    finally:
        _set_mode(game, mode)
        if bits and state:
            bits.state = state


def _coarsen_mujoco(game: Any) -> None:
    """Without a GPU, fine shadows and edges take 70% of a picture's time.

    A game that observes pictures has its viewer by now, and is left alone.
    """
    if os.environ.get("MUJOCO_GL") == "osmesa" and getattr(getattr(game, "mujoco_renderer", None), "viewer", 0) is None:
        quality = game.model.vis.quality
        quality.shadowsize, quality.offsamples = min(quality.shadowsize, COARSE_SHADOW_PIXELS), 0


def _set_mode(game: Any, mode: str | None) -> None:
    with suppress(AttributeError):  # it may be a property
        game.render_mode = mode


def step_rate(env: Any) -> float | None:
    """How many steps a second show `env` at its own speed, if it says."""
    rate = (getattr(env, "metadata", None) or {}).get("render_fps")
    return rate if isinstance(rate, int | float) and rate > 0 else None


def remedy_for(error: BaseException | None) -> str:
    """What to do about an `error` in drawing, or about a `render` that gave no picture."""
    if isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled):
        return "Install what it names."
    frames = traceback.extract_tb(error.__traceback__) if error else ()
    for library, remedy in _REMEDIES.items():
        if any(f"{os.sep}{library}{os.sep}" in frame.filename for frame in frames):
            return remedy
    return f'Have render() return an RGB array when render_mode is "{RENDER_MODE}".'
