"""The default level of intervals, and a test of many hypotheses at once."""

import numpy as np

Z = 1.6448536269514722  # a normal distribution's central 90% lies within this many standard deviations


def discoveries(p_values: np.ndarray, level: float) -> np.ndarray:
    """Which pass Benjamini and Hochberg's test; NaN is no test. scipy.stats would take half a second to import."""
    ranked = np.sort(p_values[~np.isnan(p_values)])
    return p_values <= ranked[ranked <= level * np.arange(1, len(ranked) + 1) / len(ranked)].max(initial=-1)
