"""The built-in games, as numba kernels that step many episodes at once."""
