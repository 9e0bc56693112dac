"""Range sensors. Their number is fixed, so adding obstacles never changes an observation's shape."""

import numpy as np

from mgce_ray.games.rng import kernel

RAY_RANGE = 0.5


@kernel
def cast_rays(
    state: np.ndarray,
    own: int,
    obstacles: int,
    radius: float,
    rays: np.ndarray,
    out: np.ndarray,
    offset: int,
    live: int,
) -> None:
    """Fill the last rows of `out` with how near an obstacle is along each ray: 1 touching, 0 out of range.

    The agent's position starts at row `own` of the state, and obstacles fill it from row `obstacles` on.
    `rays` are unit vectors, in two or three dimensions.
    """
    first, dimensions = len(out) - len(rays), rays.shape[1]
    one, zero, per_length, square = np.float32(1), np.float32(0), np.float32(1 / RAY_RANGE), np.float32(radius**2)
    for ray in range(len(rays)):
        out[first + ray, offset : offset + live] = 0.0
    gap = np.zeros((3, live if obstacles < len(state) else 0), np.float32)
    x, y, z = gap[0], gap[1], gap[2]
    for row in range(obstacles, len(state), dimensions):
        for axis in range(dimensions):
            for e in range(live):
                gap[axis, e] = state[row + axis, e] - state[own + axis, e]
        for ray in range(len(rays)):
            dx, dy, dz = np.float32(rays[ray, 0]), np.float32(rays[ray, 1]), np.float32(rays[ray, dimensions - 1])
            nearness = out[first + ray, offset : offset + live]
            for e in range(live):
                along = x[e] * dx + y[e] * dy + z[e] * dz
                depth = square + along * along - (x[e] * x[e] + y[e] * y[e] + z[e] * z[e])
                hit = one - max(along - np.sqrt(max(depth, zero)), zero) * per_length
                nearness[e] = max(nearness[e], hit if (depth > zero) & (along > zero) else zero)
