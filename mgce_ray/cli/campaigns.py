"""The commands that take a study."""

import json
from typing import Annotated

import typer

import mgce_ray
from mgce_ray.cli.options import Actors, Address, Json, RunOut, Study, given
from mgce_ray.cli.output import records, show_capabilities, show_model, show_table


def run(
    study: Study, out: RunOut,
    model: Annotated[str, typer.Option(metavar="NAME", help="mgce-gp, or mgce for the paper's.")] = "mgce-gp",
    budget: Annotated[int | None, typer.Option(metavar="EPISODES", help="For each shift's trials.")] = None,
    precision: Annotated[float | None, typer.Option(metavar="SHARE", help="Try until intervals are ± this.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Play the predicted cells too, to check them.")] = False,
    verify_episodes: Annotated[int | None, typer.Option(min=1, metavar="N", help="The same, with N a cell.")] = None,
    workers: Actors = None, address: Address = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Play a study, fit its model, predict its shifts and write a report."""
    options = given(locals())
    options["verify"] = options.pop("verify_episodes") or verify
    result = mgce_ray.run(**options)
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
        tables = {name: records(getattr(result, name)) for name in ("profile", "predictions", "verification")}
        print(json.dumps(tables | {"anchor": result.model and result.model.anchor(), "report": result.report}))
        return
    if result.profile is None:
        show_table(result.predictions, as_json=False)
    else:
        show_capabilities(result.profile)
    if result.verification is not None and len(result.verification):
        print("The predictions, against fresh episodes:")
        show_table(result.verification, as_json=False)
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
