"""The commands that take a study."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

import mgce_ray
from mgce_ray.cli.options import Actors, Address, Json, RunOut, Study, Wandb, given
from mgce_ray.cli.output import records, show_capabilities, show_model, show_table, shown
from mgce_ray.common.errors import CampaignError


def run(
    study: Study, out: RunOut,
    model: Annotated[str, typer.Option(metavar="NAME", help="mgce-gp, or mgce for the paper's.")] = "mgce-gp",
    budget: Annotated[int | None, typer.Option(metavar="EPISODES", help="For each shift's trials.")] = None,
    precision: Annotated[float | None, typer.Option(metavar="SHARE", help="Try until intervals are ± this.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Play the predicted cells too, to check them.")] = False,
    verify_episodes: Annotated[int | None, typer.Option(min=1, metavar="N", help="The same, with N a cell.")] = None,
    workers: Actors = None, address: Address = None, wandb: Wandb = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Play a study, fit its model, predict its shifts and write a report."""
    options = given(locals())
    options["verify"] = options.pop("verify_episodes") or verify
    _show_despite_failures(lambda: mgce_ray.run(**options), lambda result: _show_run(result, out, as_json))


def _show_despite_failures(job: Callable[[], Any], show: Callable[[Any], None]) -> None:
    try:
        show(job())
    except CampaignError as error:
        show(error.result)
        raise


def _show_run(result: Any, out: str, as_json: bool) -> None:
    from mgce_ray.api.run_results import BattleRunResult

    if isinstance(result, BattleRunResult):
        from mgce_ray.battles.report.findings import patch_finding

        if as_json:
            tables = {"balance": records(result.balance), "shifts": {k: v.changes for k, v in result.shifts.items()}}
            print(json.dumps({"validation": result.model.validation, **tables, "report": result.report}))
        else:
            show_model(result.model, shown(out, "model"), as_json=False)
            show_table(result.balance, as_json=False)
            for name, adapted in result.shifts.items():
                print(patch_finding(f"The patch {name}", adapted))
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


def rollout(
    study: Study,
    out: RunOut,
    workers: Actors = None,
    address: Address = None,
    wandb: Wandb = None,
    as_json: Json = False,
) -> None:
    """Play every cell of a study, shifts included."""
    options, file = given(locals()), shown(out, "scores.csv")
    _show_despite_failures(lambda: mgce_ray.rollout(**options), lambda scores: show_table(scores, as_json, file))


def replay(
    source: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or a study.")],
    strategy: Annotated[str, typer.Option(metavar="NAME", help="Whose episode it is.")],
    scenario: Annotated[str, typer.Option(metavar="NAME", help="A scenario, or one variant, as in chase/3.")],
    environment: Annotated[str, typer.Option(metavar="NAME", help="base, or a shift.")] = "base",
    episode: Annotated[
        str | None, typer.Option(metavar="N", help="Or worst, best or typical. Default: a failed one, else typical.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="NAME", help="A training run. Default: rank over all.")] = None,
    step: Annotated[int | None, typer.Option(metavar="N", help="A training step. Default: each run's last.")] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Film it: .gif, .mp4 or .webp.")] = None,
    as_json: Json = False,
) -> None:
    """Play one episode again, check it against the record, and film it."""
    show_table(mgce_ray.replay(**given(locals())), as_json)


def submit(
    command: Annotated[list[str], typer.Argument(help="After --, any other mgce command.")],
    address: Annotated[str, typer.Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="Ray's dashboard.")],
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id, and leave it running.")] = False,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A variable to pass on. Repeat it.")] = None,
    installed: Annotated[bool, typer.Option("--installed", help="Use the cluster's own mgce-ray.")] = False,
    pip: Annotated[bool, typer.Option("--pip", help="Have Ray install the libraries on each node.")] = False,
    as_json: Json = False,
) -> None:
    """Run a command as a Ray job, and end with its exit status."""
    submission = mgce_ray.submit(**given(locals()))
    if as_json or detach:
        print(json.dumps(vars(submission)) if as_json else submission.job)
    raise typer.Exit(submission.status or 0)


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
