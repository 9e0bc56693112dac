"""A run's shifts: playing planned trials, and checking the predictions against fresh episodes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mgce_ray.capability.analysis.plans import EVERYWHERE, trial_plan
from mgce_ray.capability.analysis.predictions import predict_cells
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.model import Ability
from mgce_ray.common.intervals import Z
from mgce_ray.common.log import log
from mgce_ray.core.cells import Cell
from mgce_ray.core.training_runs import last_entrants
from mgce_ray.rollouts.campaign import Campaign
from mgce_ray.tables.score_tables import CELL, read_scores
from mgce_ray.tables.table_files import write_table
from mgce_ray.workflows.campaign_job import CampaignJob
from mgce_ray.workflows.rounds import Request, Round, play_in_rounds

FIRST_ROUND = 20  # episodes per scenario or per strategy, whichever is more, on the way to a precision
WELL_SEEN, MAX_LATER_ROUNDS = 4, 3  # with so many episodes a cell in the first round, one more round is enough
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

    def rounds() -> Iterator[Round]:
        nonlocal model
        while steps := {name: step for name in spent if (step := _next_step(job, model, name, spent[name], effort))}:
            spent.update({name: spent[name] + step for name, step in steps.items()})
            requests = [
                r for name, step in steps.items() for r in _trials(job.campaign, model, name, step, spent[name])
            ]
            yield Round(f"Trying {', '.join(steps)}", requests)
            model = _with_trials(job, model, list(steps))

    play_in_rounds(job, rounds())
    for name in spent if effort.precision else ():
        log.info(
            "%s: after %s episodes, the intervals reach ±%.3f.", name, f"{spent[name]:,}", _mean_half_width(model, name)
        )
    return model


def final_cells(campaign: Campaign, environment: str | None = None) -> list[Cell]:
    """Those of each run's last checkpoint, in one `environment` or in all."""
    last = {name for names in last_entrants(campaign.study).values() for name in names}
    return [c for c in campaign.cells if c.strategy in last and environment in (None, c.scenario.environment)]


def _trials(campaign: Campaign, model: Mgce, name: str, step: int, spent: int) -> Iterator[Request]:
    """A strategy's runs share its trials, and take turns at the odd episodes."""
    cells = {cell.key[:2]: cell for cell in final_cells(campaign, name)}
    if spent >= len(cells) * campaign.study.episodes:
        yield from map(Request, cells.values())
        return
    entrants, turns = last_entrants(campaign.study), Counter[str]()
    for trial in trial_plan(model, step, name).to_dict("records"):
        runs, first = entrants[trial["strategy"]], turns[trial["strategy"]]
        turns[trial["strategy"]] += trial["episodes"]
        for run, count in Counter(np.arange(first, first + trial["episodes"]) % len(runs)).items():
            if cell := cells.get((runs[run], trial["scenario"])):
                yield Request(cell, count, trial["first_episode"] // len(runs))


def _next_step(job: CampaignJob, model: Mgce, name: str, spent: int, effort: Effort) -> int:
    wanted, episodes, cells = model.dataset.wanted(name), job.campaign.study.episodes, final_cells(job.campaign, name)
    is_partial = job.campaign.trials()
    if all(cell.key in job.campaign.wanted and cell.key not in is_partial for cell in cells) or not wanted.any():
        return 0
    scenarios, everything = int(wanted[0].sum()), len(cells) * episodes
    if effort == Effort(None, None) and any(len(runs) > 1 for runs in last_entrants(job.campaign.study).values()):
        return everything - spent  # conclusions rest on the runs, so each plays every cell
    if effort.precision is None:  # by default, what one strategy's full evaluation costs
        budget = min(effort.budget or scenarios * episodes, everything)
        is_adaptive = budget < everything and model.can(Ability.JOINT_SHIFT_POSTERIOR)
        return next((end for end in _round_ends(budget, len(cells)) if end > spent and is_adaptive), budget) - spent
    if spent and _mean_half_width(model, name) <= effort.precision:
        return 0
    return min(
        spent or FIRST_ROUND * max(wanted.shape[0], scenarios), min(effort.budget or everything, everything) - spent
    )


def _round_ends(budget: int, cells: int) -> list[int]:
    """The episodes spent after each round. The first plays a little everywhere, and the others follow the noise."""
    first = max(EVERYWHERE * cells, budget // 3)
    later = 1 if first >= WELL_SEEN * cells else MAX_LATER_ROUNDS
    return [first + (budget - first) * n // later for n in range(later + 1)] if first < budget else [budget]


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
    entrants = last_entrants(job.campaign.study)
    keys = {(run, c.scenario, c.environment) for c in predicted.itertuples() for run in entrants[c.strategy]}
    fresh = job.play_apart(keys, range(FIRST_FRESH_EPISODE, FIRST_FRESH_EPISODE + episodes))
    fresh = read_scores(fresh) if len(fresh) else fresh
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
