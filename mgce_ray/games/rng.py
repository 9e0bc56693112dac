"""One random stream per episode or agent (SplitMix64), so that no draw depends on the rest of a batch."""

import math

import numpy as np
from numba import njit

from mgce_ray.common.hashing import derive_seed

# numpy's error model has no check for division by zero, which lets loops vectorise.
kernel = njit(cache=True, error_model="numpy")


@kernel
def _mix(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def uniform(streams: np.ndarray, index: int) -> float:
    """The next draw from [0, 1) of stream `index`."""
    streams[index] += np.uint64(0x9E3779B97F4A7C15)
    return float(_mix(streams[index]) >> np.uint64(11)) * 2.0**-53


@kernel
def _start(seeds: np.ndarray, salt: int) -> np.ndarray:
    streams = np.empty(len(seeds), np.uint64)
    for n in range(len(seeds)):
        streams[n] = _mix(_mix(np.uint64(seeds[n])) + np.uint64(salt))
    return streams


def start_streams(seeds: np.ndarray, *purpose: object) -> np.ndarray:
    """Streams for these seeds, unrelated to those of any other purpose."""
    return _start(seeds.astype(np.int64), derive_seed(*purpose))


@kernel
def uniforms(streams: np.ndarray, slots: np.ndarray, width: int) -> np.ndarray:
    """[slot, width] draws from [0, 1)."""
    draws = np.empty((len(slots), width))
    for row, slot in enumerate(slots):
        for column in range(width):
            draws[row, column] = uniform(streams, slot)
    return draws


@kernel
def normals(streams: np.ndarray, slots: np.ndarray, width: int) -> np.ndarray:
    """[slot, width] standard normal draws, by Marsaglia's polar method."""
    draws = np.empty((len(slots), width), np.float32)
    for row, slot in enumerate(slots):
        for column in range(0, width, 2):
            x = y = square = 0.0
            while not 0.0 < square < 1.0:
                x, y = 2 * uniform(streams, slot) - 1, 2 * uniform(streams, slot) - 1
                square = x * x + y * y
            scale = math.sqrt(-2 * math.log(square) / square)
            draws[row, min(column + 1, width - 1)] = y * scale
            draws[row, column] = x * scale
    return draws
