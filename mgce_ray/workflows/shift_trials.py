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
FIRST_FRESH_EPISODE = 2**30  # no campaign plays this episode or a later one


@dataclass(frozen=True)
class Effort:
    """For each shift: the most episodes to play, and the mean half-width of the intervals at which to stop."""

    budget: int | None
    precision: float | None


def try_shifts(job: CampaignJob, model: Mgce, effort: Effort) -> Mgce:
    """Plan and play trials in each shift of the `job`, within `effort`. Returns the `model`, conditioned on them."""
    spent = dict.fromkeys(model.dataset.scopes, 0)
    model = _with_trials(job, model, list(spent))  # shifts that `rollout` measured
    while steps := {name: step for name in spent if (step := _next_step(job, model, name, spent[name], effort))}:
        for name, step in steps.items():
            spent[name] += step
            _want_trials(job.campaign, model, name, step, spent[name])
        job.play(f"Trying {', '.join(steps)}")
        model = _with_trials(job, model, list(steps))
    for name in spent if effort.precision else ():
        log.info(
            "%s: after %s episodes, the intervals reach ±%.3f.", name, f"{spent[name]:,}", _mean_half_width(model, name)
        )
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
    if spent and _mean_half_width(model, name) <= effort.precision:
        return 0
    return min(
        spent or FIRST_ROUND * max(wanted.shape[0], scenarios), min(effort.budget or everything, everything) - spent
    )


def _mean_half_width(model: Mgce, name: str) -> float:
    """The intervals' mean half-width, as a share of the scenario's range."""
    if model.dataset.cells_in(name).empty:
        return np.nan
    cells = predict_cells(model, [name])
    span = model.dataset.span(cells["scenario"].map(model.dataset.scenario_numbers).to_numpy())
    return float(((cells["high"] - cells["low"]) / 2 / np.abs(span)).mean())


def _with_trials(job: CampaignJob, model: Mgce, shifts: list[str]) -> Mgce:
    scores, dataset = job.scores(), model.dataset
    known = scores["strategy"].isin(dataset.strategies) & scores["scenario"].isin(dataset.scenarios)
    trials = scores[known & scores["environment"].isin(shifts)]
    return model.with_shifts(read_scores(trials)) if len(trials) else model


def verification(job: CampaignJob, model: Mgce | None, predictions: pd.DataFrame, episodes: int) -> pd.DataFrame:
    """Play the predicted cells on fresh episodes. Returns each environment's error and coverage.

    The fresh means are noisy too, so even the true scores would miss them by `noise`. An interval is widened by that
    noise before it is asked whether it covers.

    Args:
        job: the campaign and its folder.
        model: gives each scenario's range; None if none was fitted.
        predictions: as `predict` gives them.
        episodes: how many to play in each predicted cell.
    """
    predicted = predictions[predictions["source"] == "predicted"]
    fresh = job.play_apart(
        set(predicted[CELL].itertuples(index=False, name=None)),
        range(FIRST_FRESH_EPISODE, FIRST_FRESH_EPISODE + episodes),
    )
    compared = predicted.merge(fresh.rename(columns={"score": "measured"})[[*CELL, "measured", "stderr", "episodes"]])
    ranges = dict(zip(model.dataset.scenarios, np.abs(model.dataset.span(slice(None))), strict=True)) if model else {}
    error, noise = compared["measured"] - compared["score"], compared["stderr"].fillna(0)
    half_width = (compared["high"] - compared["score"]).where(error > 0, compared["score"] - compared["low"])
    figures = {
        "mae": error.abs(),
        "share_of_range": error.abs() / compared["scenario"].map(ranges),
        "noise": noise * np.sqrt(2 / np.pi),
        "coverage": error.abs() <= np.hypot(half_width, Z * noise),
    }
    if len(compared):
        write_table(compared.assign(covered=figures["coverage"]), job.folder / "verification.csv")
    by_environment = pd.DataFrame(figures).groupby(compared["environment"], sort=False)
    return by_environment.mean().assign(cells=by_environment.size()).reset_index()
