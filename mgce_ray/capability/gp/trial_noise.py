"""The noise of a shift's trials: each cell's variance per episode, and what the base environment explains of it.

An episode that went well in the base environment tends to go well from the same start under the shift. So a trial's
mean, less a slope times its starts' luck in the base environment, is as right and less noisy (a control variate).
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

PRIOR_NOISE = 0.4  # of one episode, as a share of the range, where nothing shows it
# These were chosen on the development studies of docs/benchmarks.md.
BASE_SHARES = (0.3, 0.35, 0.35)  # of a cell's prior variance: its own base variance, its strategy's, and the table's
STRATEGY_FREEDOM, CELL_FREEDOM = 10, 10  # how many degrees of freedom the prior is worth, at each level
MAX_POOLED_FREEDOM = 4  # of one cell, or the noisiest cells, which are played most, would set their strategy's variance
PRIOR_SLOPE, SLOPE_SD, MAX_SLOPE = 0.3, 0.3, 1.2


@dataclass(frozen=True)
class TrialNoise:
    """In the units of the `trials`.

    Attributes:
        variance: [strategy, scenario]: of one episode, after the control variate.
        slope: [strategy]: of the control variate.
        freedom: of all the variances that the trials state.
    """

    variance: np.ndarray
    slope: np.ndarray
    freedom: float

    @classmethod
    def of(cls, base_variance: np.ndarray, trials: pd.DataFrame) -> "TrialNoise":
        """From the [strategy, scenario] variance of a base episode, and trials with `i`, `j` and their statistics."""
        i, j = trials["i"].to_numpy(), trials["j"].to_numpy()
        own, paired = ((trials[name] ** 2 * trials["episodes"]).to_numpy() for name in ("stderr", "paired_stderr"))
        freedom = np.where(np.isnan(own), 0, trials["freedom"])
        own, covariance = np.nan_to_num(own), np.nan_to_num(trials["correlation"].to_numpy() * np.sqrt(own * paired))
        paired = np.nan_to_num(paired) * ~np.isnan(trials["correlation"].to_numpy())
        cell, by_strategy, overall = BASE_SHARES
        prior = (
            cell * base_variance + by_strategy * base_variance.mean(1, keepdims=True) + overall * base_variance.mean()
        )

        def shrunk(variances: np.ndarray) -> np.ndarray:
            """Each cell's, towards the prior times a factor for the table and one for its strategy."""
            expected, weight = prior + 1e-12, np.minimum(freedom, MAX_POOLED_FREEDOM)
            for group in np.zeros(len(prior), int), np.arange(len(prior)):
                seen, foreseen = (np.bincount(group[i], weight * v, len(prior)) for v in (variances, expected[i, j]))
                lean = STRATEGY_FREEDOM * (expected.mean(1) if group.any() else expected.mean())
                expected = expected * ((seen + lean) / (foreseen + lean))[group, None]
            expected[i, j] += freedom / (freedom + CELL_FREEDOM) * (variances - expected[i, j])
            return expected

        weight = freedom / shrunk(own).mean(1)[i]
        products, squares = (np.bincount(i, weight * values, len(prior)) for values in (covariance, paired))
        common = (products.sum() + PRIOR_SLOPE / SLOPE_SD**2) / (squares.sum() + 1 / SLOPE_SD**2)
        slope = ((products + common / SLOPE_SD**2) / (squares + 1 / SLOPE_SD**2)).clip(0, MAX_SLOPE)
        slope *= np.bincount(i, trials["paired"].notna(), len(prior)) > 0
        residual = np.maximum(own - 2 * slope[i] * covariance + slope[i] ** 2 * paired, 0)
        # A few episodes that the shift left alone do not show that it always does. So no cell gains more than all do.
        pooled = np.minimum(freedom, MAX_POOLED_FREEDOM)
        unexplained = min((pooled @ residual + 1e-12) / (pooled @ own + 1e-12), 1)
        return cls(np.maximum(shrunk(residual), unexplained * shrunk(own)), slope, float(freedom.sum()))
