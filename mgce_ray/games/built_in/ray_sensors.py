"""Range sensors. Their number is fixed, so adding obstacles never changes an observation's shape."""

import numpy as np

from mgce_ray.games.rng import kernel

RAY_RANGE = 0.5  # a quarter of the arena's width


@kernel
def cast_rays(
    state: np.ndarray,
    agent_row: int,
    obstacle_row: int,
    radius: float,
    rays: np.ndarray,
    out: np.ndarray,
    offset: int,
    live: int,
) -> None:
    """Fill the last rows of `out` with how near an obstacle is along each ray: 1 touching, 0 out of range.

    The agent's position starts at `agent_row` of the state, and obstacles fill it from `obstacle_row` on.
    `rays` are unit vectors, in two or three dimensions.
    """
    first, dimensions = len(out) - len(rays), rays.shape[1]
    one, zero, per_length, radius_squared = (
        np.float32(1),
        np.float32(0),
        np.float32(1 / RAY_RANGE),
        np.float32(radius**2),
    )
    for ray in range(len(rays)):
        out[first + ray, offset : offset + live] = 0.0
    gap = np.zeros((3, live if obstacle_row < len(state) else 0), np.float32)
    x, y, z = gap[0], gap[1], gap[2]
    for row in range(obstacle_row, len(state), dimensions):
        for axis in range(dimensions):
            for e in range(live):
                gap[axis, e] = state[row + axis, e] - state[agent_row + axis, e]
        for ray in range(len(rays)):
            dx, dy, dz = np.float32(rays[ray, 0]), np.float32(rays[ray, 1]), np.float32(rays[ray, dimensions - 1])
            nearness = out[first + ray, offset : offset + live]
            for e in range(live):
                # Ray-sphere intersection: `depth` is the square of half the chord, and positive if the ray hits.
                along = x[e] * dx + y[e] * dy + z[e] * dz
                depth = radius_squared + along * along - (x[e] * x[e] + y[e] * y[e] + z[e] * z[e])
                hit = one - max(along - np.sqrt(max(depth, zero)), zero) * per_length
                nearness[e] = max(nearness[e], hit if (depth > zero) & (along > zero) else zero)
