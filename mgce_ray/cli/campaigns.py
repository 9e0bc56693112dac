"""The commands that take a study."""

import json

import typer

import mgce_ray
from mgce_ray.cli.options import Actors, Address, Json, RunOut, Study
from mgce_ray.cli.output import records, show_capabilities, show_model, show_table


def run(study: Study, out: RunOut, workers: Actors = None, address: Address = None, as_json: Json = False) -> None:
    """Play a study, fit its model, predict its shifts and write a report."""
    result = mgce_ray.run(study, out, workers=workers, address=address)
    from mgce_ray.pipeline.main_job import BattleRunResult

    if isinstance(result, BattleRunResult):
        if as_json:
            print(
                json.dumps(
                    {"validation": result.model.validation, "balance": records(result.balance), "report": result.report}
                )
            )
        else:
            show_model(result.model, f"{out.rstrip('/')}/model", as_json=False)
            show_table(result.balance, as_json=False)
            print(f"Report: {result.report}")
        return
    if as_json:
        tables = {"profile": records(result.profile), "predictions": records(result.predictions)}
        print(json.dumps(tables | {"anchor": result.model and result.model.anchor(), "report": result.report}))
        return
    if result.profile is None:
        show_table(result.predictions, as_json=False)
    else:
        show_capabilities(result.profile)
    print(f"Report: {result.report}")


def check(study: Study, workers: Actors = None, address: Address = None, as_json: Json = False) -> None:
    """Validate a study, play a little of every pairing, and estimate the time."""
    pairings = mgce_ray.check(study, workers=workers, address=address)
    show_table(pairings, as_json)
    if (pairings["status"] != "ok").any():
        raise typer.Exit(1)


def rollout(study: Study, out: RunOut, workers: Actors = None, address: Address = None, as_json: Json = False) -> None:
    """Play every cell of a study, shifts included."""
    scores = mgce_ray.rollout(study, out, workers=workers, address=address)
    show_table(scores, as_json, f"{out.rstrip('/')}/scores.csv")


def learn(study: Study, workers: Actors = None, address: Address = None, as_json: Json = False) -> None:
    """Train a study's learnt strategies, into learned/ beside it."""
    curves = mgce_ray.learn(study, workers=workers, address=address)
    if not as_json:
        late = {
            "steps": ("steps", "last"),
            "first_return": ("return", "first"),
            "last_return": ("return", lambda r: r.tail(len(r) // 10 + 1).mean()),
        }
        curves = curves.groupby(["strategy", "game"], as_index=False, sort=False).agg(**late)
    show_table(curves, as_json)
