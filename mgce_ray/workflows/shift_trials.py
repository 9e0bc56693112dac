"""A run's shifts: playing planned trials, and checking the predictions against fresh episodes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mgce_ray.capability.analysis.plans import trial_plan
from mgce_ray.capability.analysis.predictions import predict_cells
from mgce_ray.capability.mgce import Mgce
from mgce_ray.common.intervals import Z
from mgce_ray.common.log import log
from mgce_ray.rollouts.campaign import Campaign
from mgce_ray.tables.score_tables import CELL, read_scores
from mgce_ray.tables.table_files import write_table
from mgce_ray.workflows.campaign_job import CampaignJob

FIRST_ROUND = 20  # episodes per scenario or per strategy, whichever is more, on the way to a precision
FRESH = 2**30  # no campaign plays this episode or a later one


@dataclass(frozen=True)
class Effort:
    """For each shift: the most episodes to play, and the mean half-width of the intervals at which to stop."""

    budget: int | None
    precision: float | None


def try_shifts(job: CampaignJob, model: Mgce, effort: Effort) -> Mgce:
    spent = dict.fromkeys(model.dataset.scopes, 0)
    model = _taught(job, model, list(spent))  # shifts that `rollout` measured
    with job.rounds() as play:
        while steps := {name: step for name in spent if (step := _next_step(job, model, name, spent[name], effort))}:
            for name, step in steps.items():
                spent[name] += step
                _want_trials(job.campaign, model, name, step, spent[name])
            play(f"Trying {', '.join(steps)}")
            model = _taught(job, model, list(steps))
    for name in spent if effort.precision else ():
        log.info("%s: after %s episodes, the intervals reach ±%.3f.", name, f"{spent[name]:,}", _reach(model, name))
    return model


def _want_trials(campaign: Campaign, model: Mgce, name: str, step: int, spent: int) -> None:
    cells = [cell for cell in campaign.cells if cell.scenario.environment == name]
    if spent >= len(cells) * campaign.study.episodes:
        campaign.want(cells)
        return
    plan = trial_plan(model, step, name).set_index(["strategy", "scenario"]).to_dict("index")
    for cell in cells:
        if trial := plan.get(cell.key[:2]):
            campaign.want_more(cell, trial["first_episode"], trial["episodes"])


def _next_step(job: CampaignJob, model: Mgce, name: str, spent: int, effort: Effort) -> int:
    wanted, episodes = model.dataset.wanted(name), job.campaign.study.episodes
    if job.campaign.is_measured(name) or not wanted.any():
        return 0
    scenarios, everything = int(wanted[0].sum()), len(job.campaign.study.strategies) * int(wanted[0].sum()) * episodes
    if effort.precision is None:  # by default, what one strategy's full evaluation costs
        return min(effort.budget or scenarios * episodes, everything) - spent
    if spent and _reach(model, name) <= effort.precision:
        return 0
    return min(
        spent or FIRST_ROUND * max(wanted.shape[0], scenarios), min(effort.budget or everything, everything) - spent
    )


def _reach(model: Mgce, name: str) -> float:
    """The intervals' mean half-width, as a share of the scenario's range."""
    if model.dataset.cells_in(name).empty:
        return np.nan
    cells = predict_cells(model, [name])
    span = model.dataset.span(cells["scenario"].map(model.dataset.scenario_numbers).to_numpy())
    return float(((cells["high"] - cells["low"]) / 2 / np.abs(span)).mean())


def _taught(job: CampaignJob, model: Mgce, shifts: list[str]) -> Mgce:
    scores, dataset = job.scores(), model.dataset
    known = scores["strategy"].isin(dataset.strategies) & scores["scenario"].isin(dataset.scenarios)
    trials = scores[known & scores["environment"].isin(shifts)]
    return model.with_shifts(read_scores(trials)) if len(trials) else model


def verification(job: CampaignJob, model: Mgce | None, predictions: pd.DataFrame, episodes: int) -> pd.DataFrame:
    """Play the predicted cells on fresh episodes. Returns each environment's error and coverage.

    Those episodes have their own `noise`: the error that even the true scores would show. So a score counts as
    covered by an interval that is widened by it.
    """
    predicted = predictions[predictions["source"] == "predicted"]
    truth = job.play_apart(set(predicted[CELL].itertuples(index=False, name=None)), range(FRESH, FRESH + episodes))
    both = predicted.merge(truth.rename(columns={"score": "measured"})[[*CELL, "measured", "stderr", "episodes"]])
    ranges = dict(zip(model.dataset.scenarios, np.abs(model.dataset.span(slice(None))), strict=True)) if model else {}
    error, noise = both["measured"] - both["score"], both["stderr"].fillna(0)
    reach = (both["high"] - both["score"]).where(error > 0, both["score"] - both["low"])
    figures = {
        "mae": error.abs(),
        "share_of_range": error.abs() / both["scenario"].map(ranges),
        "noise": noise * np.sqrt(2 / np.pi),
        "coverage": error.abs() <= np.hypot(reach, Z * noise),
    }
    if len(both):
        write_table(both.assign(covered=figures["coverage"]), job.folder / "verification.csv")
    by_environment = pd.DataFrame(figures).groupby(both["environment"], sort=False)
    return by_environment.mean().assign(cells=by_environment.size()).reset_index()
