"""Reading a table or a run folder as the scores that statistics take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.log import log
from mgce_ray.fitting.model import Model
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.statistics.run_scores import RunScores, measured_rows, predicted_rows, with_shared_errors
from mgce_ray.statistics.scales import score_scales, with_reference
from mgce_ray.tables.references import read_reference
from mgce_ray.tables.scenario_descriptions import read_descriptions
from mgce_ray.tables.score_layouts import ScoreLayout
from mgce_ray.tables.score_tables import BASE, CELL, TRAITS, base_environment, read_tags, run_means, score_rows
from mgce_ray.tables.table_files import Table, TableSource, column_key, read_table
from mgce_ray.tables.training_steps import at_step
from mgce_ray.workflows.folder_episodes import folder_episodes, folder_scores, is_own_score, metric_means, with_metric
from mgce_ray.workflows.kept_scales import kept_scale

MAX_EPISODES = 5_000_000  # of a folder, that are read for tails and pairing


@dataclass(frozen=True)
class Scaling:
    """The options of `stats` that say how scores are normalised."""

    bounds: Sequence[float] | None = None
    reference: TableSource | None = None
    raw: bool = False
    lower_is_better: bool = False

    def applied(self, scores: RunScores) -> RunScores:
        if (self.bounds is not None) + (self.reference is not None) + self.raw > 1:
            raise UserError(f"give only one of {argument('bounds')}, {argument('reference')} and {argument('raw')}.")
        scale = scores.scale.assign(lower_is_better=scores.scale["lower_is_better"] | self.lower_is_better)
        if self.bounds is not None:
            scale = score_scales(scale.assign(score=0).rename_axis("scenario").reset_index(), self.bounds, False, "")
            if len(outside := scores.rows[~scores.rows["score"].between(*self.bounds) & ~scores.rows["predicted"]]):
                row = outside.iloc[0]
                raise UserError(
                    f"{row.strategy!r} scores {row.score:g} in {row.scenario!r}, outside {argument('bounds')}. Widen "
                    f"them, or give the scores that count as 0 and 1 as {argument('reference')}."
                )
        elif self.reference is not None:
            scale = with_reference(scale, read_reference(self.reference))
            if len(lacking := scores.scale.index.difference(scale.index)):
                log.warning("Left out, since the reference lacks them: %s.", listing(lacking))
        is_given = self.reference is not None or bool(scale["declared"].all())
        is_raw = self.raw or (not is_given and len(scores.strategies) == 1 and scale["lower_is_better"].nunique() == 1)
        if is_raw and scale["lower_is_better"].nunique() > 1:
            raise UserError(f"{argument('raw')}: in some scenarios lower is better, and in others higher.")
        has_common_units = scores.has_common_units and self.reference is None
        scores = replace(scores, scale=scale, is_scale_given=is_given, is_raw=is_raw, has_common_units=has_common_units)
        return scores.of_scenarios(scale.index)


def is_model(source: TableSource | Model) -> bool:
    """Whether `source` is a model or its folder, as opposed to a table or a run of strategies."""
    if isinstance(source, Model | pd.DataFrame | pd.Series):
        return isinstance(source, Model)
    folder = RunFolder.at(source)
    return (folder / "battles.csv").is_file() if folder.exists() else folder.root.is_folder()


def read_run_scores(
    source: TableSource,
    score: str = "score",
    step: float | None = None,
    environment: str | None = None,
    layout: ScoreLayout | None = None,
    tags: TableSource | None = None,
    scenarios: TableSource | None = None,
) -> RunScores:
    """The arguments are those of `mgce_ray.stats`. A run folder brings its own tags, scenarios and episodes."""
    folder = RunFolder.given(source)
    if folder and (column_key(score) == "score" or is_own_score(folder, score)):
        score = "score"
    table, rows = _score_rows(source, folder, score, environment or BASE, layout)
    has_base = (rows["environment"] == BASE).any()
    runs, base = run_means(rows), BASE if has_base else base_environment(rows, environment, table.source)
    chosen = at_step(runs, step)
    if (name := environment or base) in set(runs["environment"].unique()) - set(chosen["environment"].unique()):
        raise UserError(f"{argument('step', step)}: only later checkpoints have scores in {name!r}.")
    cells = chosen.groupby(CELL, as_index=False)["score"].mean()
    cells = cells.join(rows.groupby("scenario")[TRAITS].first(), on="scenario")
    is_base = cells["environment"] == base
    sets_scale = is_base | ~cells["scenario"].isin(cells["scenario"][is_base])  # or only a shift has the scenario
    scale = score_scales(cells[sets_scale], None, False, table.source)
    if folder:
        tags = folder / "tags.csv" if tags is None and (folder / "tags.csv").is_file() else tags
        scenarios = folder / "scenarios.csv" if scenarios is None else scenarios
    descriptions = [] if scenarios is None else read_descriptions(scenarios)
    scored_by = {str(d.parameters.get("scored_by", "score")) for d in descriptions} if score == "score" else {score}
    games, stepped = set(cells["game"]), runs.dropna(subset="step")
    is_alike = len(games) == 1 and "" not in games and len(scored_by) <= 1 and scale["lower_is_better"].nunique() == 1
    scores = RunScores(
        rows=measured_rows(chosen),
        scale=scale,
        base=base,
        name=next(iter(scored_by)) if len(scored_by) == 1 else score,
        has_common_units=is_alike or len(scale) == 1,
        history=measured_rows(stepped) if stepped.duplicated([*CELL, "run"]).any() else None,
        episodes=None if folder else _single_episodes(rows, chosen),
        tags=None if tags is None else read_tags(tags),
        descriptions=descriptions,
    )
    if not folder:
        return scores
    if _can_read_episodes(folder, runs):
        scores = replace(scores, episodes=_of_runs(with_metric(folder_episodes(folder), score), chosen))
    if score == "score":
        scores = replace(scores, scale=kept_scale(folder, scale))
    if step is None and (folder / "predictions.csv").is_file():  # they are of the last step
        scores = _with_predictions(scores, folder, score)
    return scores if scores.episodes is None else replace(scores, rows=with_shared_errors(scores.rows, scores.episodes))


def _score_rows(
    source: TableSource, folder: RunFolder | None, score: str, environment: str, layout: ScoreLayout | None
) -> tuple[Table, pd.DataFrame]:
    source = folder_scores(folder, score) if folder else source
    if folder and isinstance(source, pd.DataFrame) and layout in (None, ScoreLayout()):
        return score_rows(source.rename(columns={score: "score"}), "score")  # our own table, so no layout is printed
    return score_rows(source, score, environment, layout=layout)


def _single_episodes(rows: pd.DataFrame, chosen: pd.DataFrame) -> pd.DataFrame | None:
    """The rows of a table that has one for each episode."""
    is_single = (rows["episodes"] == 1).all() and chosen["episodes"].median() > 1
    return _of_runs(rows[[*CELL, "run", "step", "score"]], chosen) if is_single else None


def _can_read_episodes(folder: RunFolder, runs: pd.DataFrame) -> bool:
    return runs["episodes"].sum() <= MAX_EPISODES and bool((folder / "episodes").children())


def _of_runs(episodes: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """The episodes of these runs, at their steps."""
    episodes = episodes.assign(run=episodes.get("run", ""), step=episodes.get("step", np.nan)).astype({"step": float})
    return episodes.astype(dict.fromkeys([*CELL, "run"], "str")).merge(runs[[*CELL, "run", "step"]])


def _predicted_cells(folder: RunFolder) -> pd.DataFrame:
    """The predictions of the cells that were played only in trials, or not at all."""
    table, scored = (read_table(folder / f"{name}.csv", CELL, name) for name in ("predictions", "scores"))
    cells = table.cells[CELL].assign(**{name: table.numbers(name) for name in ("score", "low", "high")})
    is_trial = scored.cells.assign(paired=scored.numbers("paired")).groupby(CELL)["paired"].transform("count") > 0
    whole = scored.cells.loc[~is_trial, CELL].drop_duplicates()
    return cells[table.cells["source"] == "predicted"].merge(whole, how="left_anti", on=CELL)


def _with_predictions(scores: RunScores, folder: RunFolder, score: str) -> RunScores:
    """A predicted cell takes its verified episodes, or else its prediction. Other metrics have no predictions."""
    predicted = _predicted_cells(folder)
    if score == "score":
        scores = _replace_cells(scores, predicted_rows(predicted), None)
    is_verified = (folder / "verification.csv").is_file() and (folder / "verification").children()
    wanted = predicted.loc[predicted["scenario"].isin(scores.scale.index), CELL]  # some may lack the metric
    if is_verified and len(fresh := folder_episodes(folder, "verification").merge(wanted)):
        fresh = with_metric(fresh, score)
        runs = run_means(score_rows(metric_means(fresh, "score"), "score")[1])
        scores = _replace_cells(scores, measured_rows(runs), _of_runs(fresh, runs))
    return scores


def _replace_cells(scores: RunScores, rows: pd.DataFrame, episodes: pd.DataFrame | None) -> RunScores:
    """These `rows` and their `episodes` take the place of whatever the `scores` have in the same cells."""
    cells = rows[CELL].drop_duplicates()

    def replaced(old: pd.DataFrame, new: pd.DataFrame | None) -> pd.DataFrame:
        return pd.concat([old.merge(cells, how="left_anti", on=CELL), new], ignore_index=True)

    episodes = None if scores.episodes is None else replaced(scores.episodes, episodes)
    return replace(scores, rows=replaced(scores.rows, rows), episodes=episodes)
