"""The default model's error in hidden cells of public tables, beside scikit-learn's imputers: see docs/benchmarks.md.

Usage: python scripts/table_filling.py DATA. DATA holds the public data sets.
"""

import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

import mgce_ray
from mgce_ray.capability.gp.base_scores import estimate_base_scores
from mgce_ray.common.intervals import Z

SEEDS, HIDDEN_SHARE = range(10, 15), 0.2  # as in accuracy.py
PAIR = ["strategy", "scenario"]


def llm_benchmarks(data: Path) -> pd.DataFrame:
    table = pd.read_csv(data / "scores/llm_benchmarks.csv", index_col="Model").iloc[:, 4:]
    return table.rename_axis(index="strategy", columns="scenario").stack().dropna().reset_index(name="score")


def melting_pot(data: Path) -> pd.DataFrame:
    """Each scenario is scaled to 0-1."""
    scores = pd.read_csv(data / "scores/meltingpot.csv").groupby(PAIR, as_index=False)["score"].mean()
    low, high = (scores.groupby("scenario")["score"].transform(end) for end in ("min", "max"))
    return scores.assign(score=((scores["score"] - low) / (high - low)).fillna(0.5))


def figures(scores: pd.DataFrame, seed: int, tags: Path | None = None) -> dict[str, float]:
    """Mean absolute errors, and the coverage of our 90% intervals."""
    hidden = np.random.default_rng(seed).random(len(scores)) < HIDDEN_SHARE
    dataset = mgce_ray.fit(scores[~hidden], tags=tags, model="unchanged").dataset  # the default's networks fill no cell
    table = scores[~hidden].pivot(index="strategy", columns="scenario", values="score")
    table = table.loc[dataset.strategies, dataset.scenarios]
    asked = scores[hidden & scores["strategy"].isin(table.index) & scores["scenario"].isin(table.columns)]
    i, j = table.index.get_indexer(asked["strategy"]), table.columns.get_indexer(asked["scenario"])
    estimates, truth = estimate_base_scores(dataset, 0)[0], asked["score"].to_numpy()
    errors = np.abs(dataset.in_units(estimates.mean[i, j], j) - truth)
    inside = errors <= Z * np.sqrt(estimates.variance[i, j]) * np.abs(dataset.span(j))
    results, given = {"default": errors.mean(), "its coverage": inside.mean()}, table.to_numpy()
    for imputer in (KNNImputer(), IterativeImputer(random_state=0)):
        # They do best with the longer side as their samples.
        filled = imputer.fit_transform(given) if len(given) >= given.shape[1] else imputer.fit_transform(given.T).T
        results[type(imputer).__name__] = np.abs(filled[i, j] - truth).mean()
    return results


def main(data: Path) -> None:
    tables = {
        "LLM benchmarks": (llm_benchmarks(data), None),
        "Melting Pot": (melting_pot(data), data / "scores/meltingpot_tags.csv"),
    }
    rows = {
        name: pd.DataFrame([figures(scores, seed, tags) for seed in SEEDS]).mean()
        for name, (scores, tags) in tables.items()
    }
    print(pd.DataFrame(rows).T.round(4).to_string())


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", ConvergenceWarning)
    main(Path(sys.argv[1]))
