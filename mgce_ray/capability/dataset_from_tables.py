"""The parts of a `ScoreDataset`, each worked out from the tables of scores, tags and scenarios."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.log import log
from mgce_ray.embedding.features import scenario_features
from mgce_ray.tables.scenario_descriptions import ScenarioDescription, scenario_families

OVERALL = "overall"  # the one capability of a table without tags


def tag_matrix(tags: pd.DataFrame | None, scenarios: list[str]) -> tuple[list[str], np.ndarray]:
    """The capabilities' names, and as [scenario, capability] which each scenario tests."""
    if tags is None:
        return [OVERALL], np.ones((len(scenarios), 1), bool)
    source, known = tags.attrs["source"], tags["scenario"].isin(scenarios)
    if not known.any():
        name = tags["scenario"].iloc[0]
        raise UserError(f"{source}: none of its scenarios has a score, {name!r} for one. {suggest(name, scenarios)}")
    matrix = pd.crosstab(tags["scenario"][known], tags["capability"][known]).reindex(scenarios, fill_value=0)
    if untagged := list(matrix.index[matrix.sum(axis=1) == 0]):
        log.warning("%s has no tag for %s, which count a little towards every capability.", source, listing(untagged))
    if not known.all():
        log.warning("%s tags %s, which have no score.", source, listing(tags["scenario"][~known].unique()))
    return list(matrix.columns), matrix.to_numpy() > 0


def run_scores(numbered_cells: pd.DataFrame, runs: pd.Series) -> np.ndarray:
    """Rows of i, j, run number and score. `runs` is the cells' column of that name, from `read_scores`."""
    replicated = numbered_cells[["i", "j"]].assign(runs=runs.to_numpy()).dropna()
    counts = [len(cell_runs) for cell_runs in replicated["runs"]]
    cell_numbers = replicated[["i", "j"]].to_numpy(float).repeat(counts, 0)
    return np.hstack([cell_numbers, np.vstack([np.zeros((0, 2)), *replicated["runs"]])])


def describe_scenarios(
    games: pd.Series, base: str, descriptions: Sequence[ScenarioDescription], modalities: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, np.ndarray], dict[str, list[str]]]:
    """The dataset's `scenario_info`, `features` and `scopes`. `games` names the game of each scored scenario."""
    by_environment: dict[str, dict[str, ScenarioDescription]] = {base: {}}
    for description in descriptions:
        if description.scenario in games.index:
            by_environment.setdefault(description.environment or base, {})[description.scenario] = description
    if descriptions and len(missing := games.index.difference(list(by_environment[base]))):
        raise UserError(f"the scenarios table has no row for {missing[0]!r} in {base!r}. Add one.")
    unshifted = []
    for name, game in zip(games.index, games, strict=True):
        description = by_environment[base].get(name, ScenarioDescription(name, None, {}))
        unshifted.append(replace(description, parameters={"game": game} | description.parameters))
    shifts = {name: described for name, described in by_environment.items() if name != base}
    shifted = [described.get(parent.scenario, parent) for described in shifts.values() for parent in unshifted]
    features = np.split(scenario_features(unshifted + shifted, len(unshifted), modalities), len(by_environment))
    info = pd.DataFrame(
        {
            "family": list(scenario_families({d.scenario: d.parameters for d in unshifted}).values()),
            "game": [str(description.parameters["game"]) for description in unshifted],
            "parameters": [description.parameters for description in unshifted],
            "overridden": [
                {name: _overridden(parent, described) for name, described in by_environment.items()}
                for parent in unshifted
            ],
        },
        index=games.index,
    )
    scopes = {name: list(described) for name, described in shifts.items()}
    return info, dict(zip(by_environment, features, strict=True)), scopes


def _overridden(parent: ScenarioDescription, environment: dict[str, ScenarioDescription]) -> list[str]:
    """The parameters of the scenario that the environment changes."""
    shifted = environment.get(parent.scenario, parent)
    return [name for name, value in shifted.parameters.items() if parent.parameters.get(name) != value]
