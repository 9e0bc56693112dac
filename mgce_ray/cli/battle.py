"""The `mgce battle` commands."""

from typing import Annotated

from typer import Argument, Option

import mgce_ray
from mgce_ray.cli.options import (
    Address,
    CsvOut,
    Json,
    ModelFolder,
    ModelName,
    ModelOut,
    Seed,
    TrainWorkers,
    command_group,
)
from mgce_ray.cli.output import show_model, show_table

app = command_group("Predict battles of massed units.")


@app.command()
def fit(
    battles: Annotated[str, Argument(help="A table with the columns army_a, army_b and winner.")],
    out: ModelOut,
    model: ModelName = "massne",
    seed: Seed = 0,
    workers: TrainWorkers = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Fit a battle model to a log of battles."""
    show_model(
        mgce_ray.battle.fit(battles, out, model=model, seed=seed, workers=workers, address=address), out, as_json
    )


@app.command()
def predict(
    model: ModelFolder,
    battles: Annotated[str | None, Argument(help="A table with the columns army_a and army_b.")] = None,
    a: Annotated[str | None, Option("--a", metavar="ARMY", help='One army, as in "marine=20 medivac=2".')] = None,
    b: Annotated[str | None, Option("--b", metavar="ARMY", help="Its enemy.")] = None,
    terrain: Annotated[str | None, Option(metavar="NAME", help="Default: the mean over all terrains.")] = None,
    out: CsvOut = None,
    as_json: Json = False,
) -> None:
    """Give the chance that side A wins, for a table of battles or for two armies."""
    show_table(mgce_ray.battle.predict(model, battles, out, a=a, b=b, terrain=terrain), as_json, out)
