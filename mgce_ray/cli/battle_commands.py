"""The `mgce battle` commands."""

import json
from typing import Annotated

from typer import Argument, Option

import mgce_ray
from mgce_ray.cli.options import (
    Actors,
    Address,
    CsvOut,
    Json,
    ModelFolder,
    ModelName,
    ModelOut,
    Seed,
    Study,
    TrainWorkers,
    Wandb,
    command_group,
    given,
)
from mgce_ray.cli.output import records, show_comparison, show_explanation, show_model, show_table

Logs = Annotated[list[str], Argument(help="One or more logs, with the columns army_a, army_b and winner.")]
Queries = Annotated[str | None, Argument(help="A table with the columns army_a and army_b.")]
ArmyA = Annotated[str | None, Option("--a", metavar="ARMY", help='One army, as in "marine=20 medivac=2".')]
ArmyB = Annotated[str | None, Option("--b", metavar="ARMY", help="Its enemy.")]
Terrain = Annotated[str | None, Option(metavar="NAME", help="Default: all terrains alike.")]
Units = Annotated[str | None, Option(metavar="FILE", help="A units table, with costs or statistics.")]
ArmyColumn = Annotated[str | None, Option(metavar="COLUMN", help="The army's column, or several as in 'red_*'.")]
WinnerColumn = Annotated[str | None, Option(metavar="COLUMN", help="The column that says who won.")]
TerrainColumn = Annotated[str | None, Option(metavar="COLUMN", help="The column that holds the terrain.")]
WinnerLabel = Annotated[str | None, Option(metavar="LABEL", help="How the log writes this result.")]
Signed = Annotated[str | None, Option(metavar="COLUMNS", help="Columns of +n for A and -n for B, as in 'antimage:'.")]
ColumnsHold = Annotated[
    str | None, Option(metavar="KIND", help="What the armies' columns hold: armies, names, words or counts.")
]
ContextColumns = Annotated[str | None, Option(metavar="COLUMNS", help="Columns that describe a battle, with commas.")]
MarginColumn = Annotated[str | None, Option(metavar="COLUMN", help="The column that holds side A's lead.")]
Side = Annotated[str | None, Option(metavar="a|b", help="The log's side that the army plays. Default: both alike.")]
ContextValues = Annotated[str | None, Option(metavar="VALUES", help="The battle's context, as in Year=2020,skill=3.")]
Changed = Annotated[str | None, Option(metavar="UNITS", help="The units that a patch changed, with commas.")]
Shift = Annotated[str | None, Option(metavar="NAME", help="One of the study's patches.")]
UnitColumn = Annotated[str | None, Option(metavar="COLUMN", help="The units table's column of names.")]


def fit(
    battles: Logs, out: ModelOut, model: ModelName = "ensemble", units: Units = None,
    from_model: Annotated[
        str | None, Option("--from", "--from-model", metavar="MODEL", help="Adapt this model to a patch.")
    ] = None,
    changed: Changed = None,
    army_a: ArmyColumn = None, army_b: ArmyColumn = None, winner: WinnerColumn = None,
    terrain_column: TerrainColumn = None,
    a_wins: WinnerLabel = None, b_wins: WinnerLabel = None, draw: WinnerLabel = None,
    signed: Signed = None, columns_hold: ColumnsHold = None, context: ContextColumns = None,
    margin: MarginColumn = None, unit_column: UnitColumn = None,
    seed: Seed = 0, workers: TrainWorkers = None, address: Address = None, wandb: Wandb = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Fit a battle model to a log of battles, or adapt one to a patch."""
    show_model(mgce_ray.battle.fit(**given(locals())), out, as_json)


def plan(
    model: ModelFolder, units: Units = None, unit_column: UnitColumn = None, changed: Changed = None,
    count: Annotated[int, Option(metavar="N", help="How many battles.")] = 300, seed: Seed = 0, out: CsvOut = None,
    as_json: Json = False,
) -> None:  # fmt: skip
    """List the battles to fight in order to learn a patch."""
    show_table(mgce_ray.battle.plan(**given(locals())), as_json, out)


def predict(
    model: ModelFolder, battles: Queries = None, a: ArmyA = None, b: ArmyB = None, terrain: Terrain = None,
    out: CsvOut = None, army_a: ArmyColumn = None, army_b: ArmyColumn = None, terrain_column: TerrainColumn = None,
    context: ContextValues = None, units: Units = None, unit_column: UnitColumn = None, winner: WinnerColumn = None,
    signed: Signed = None, columns_hold: ColumnsHold = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Give the chance that side A wins, for a table of battles or for two armies."""
    show_table(mgce_ray.battle.predict(**given(locals())), as_json, out)


def explain(
    model: ModelFolder,
    size: Annotated[int | None, Option(metavar="N", help="Units in a squad. Default: squads of equal worth.")] = None,
    only: Annotated[str | None, Option(metavar="UNITS", help="The units to show, separated by commas.")] = None,
    a: ArmyA = None, b: ArmyB = None, terrain: Terrain = None, side: Side = None, context: ContextValues = None,
    out: Annotated[str | None, Option(metavar="DIR", help="Write every table, and a page with the figures.")] = None,
    as_json: Json = False,
) -> None:  # fmt: skip
    """Show what counters what, what goes together, and where more units stop paying."""
    explanation = mgce_ray.battle.explain(**given(locals()))
    if as_json:
        print(json.dumps({name: records(table) for name, table in explanation.tables().items()}))
    else:
        show_explanation(explanation, out)


def counter(
    model: ModelFolder,
    enemy: Annotated[list[str] | None, Option(metavar="ARMY", help="The army to beat. Repeat it for a mix.")] = None,
    enemies: Annotated[str | None, Option(metavar="FILE", help="A table with army, and optionally weight.")] = None,
    budget: Annotated[float | None, Option(metavar="N", help="For new units. Default: match the enemy's cost.")] = None,
    units: Units = None,
    unit_column: UnitColumn = None,
    allow: Annotated[str | None, Option(metavar="UNITS", help="The units that may be bought, with commas.")] = None,
    ban: Annotated[str | None, Option(metavar="UNITS", help="The units that may not, with commas.")] = None,
    max_squads: Annotated[int | None, Option(metavar="N", help="The most unit types in the army.")] = None,
    own: Annotated[str | None, Option(metavar="ARMY", help="Units already owned or picked.")] = None,
    next_pick: Annotated[bool, Option("--next-pick", help="In a draft, list the best next picks.")] = False,
    terrain: Terrain = None,
    side: Side = None,
    context: ContextValues = None,
    top: Annotated[int, Option(metavar="N", help="How many armies to list.")] = 5,
    as_json: Json = False,
) -> None:
    """Find the best armies against an enemy, for a budget or in a draft."""
    show_table(mgce_ray.battle.counter(**given(locals())), as_json)


def balance(
    model: ModelFolder, units: Units = None, unit_column: UnitColumn = None, terrain: Terrain = None, side: Side = None,
    context: ContextValues = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Show which units win more, or less, than they should. For drafts it is a tier list."""
    show_table(mgce_ray.battle.balance(**given(locals())), as_json)


def compare(
    battles: Logs,
    models: Annotated[str | None, Option(metavar="NAMES", help="Separated by commas. Default: all.")] = None,
    units: Units = None, folds: Annotated[int, Option(metavar="N")] = 5,
    army_a: ArmyColumn = None, army_b: ArmyColumn = None, winner: WinnerColumn = None,
    terrain_column: TerrainColumn = None,
    a_wins: WinnerLabel = None, b_wins: WinnerLabel = None, draw: WinnerLabel = None,
    signed: Signed = None, columns_hold: ColumnsHold = None, context: ContextColumns = None,
    margin: MarginColumn = None, unit_column: UnitColumn = None,
    seed: Seed = 0, workers: Actors = None, address: Address = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Cross-validate the battle models on a log."""
    show_comparison(mgce_ray.battle.compare(**given(locals())), as_json)


def simulate(
    study: Study, out: Annotated[str, Option(metavar="BATTLES", help="The log to write. A rerun resumes it.")],
    shift: Shift = None, workers: Actors = None, address: Address = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Fight a study's random armies in the simulator."""
    show_table(mgce_ray.battle.simulate(**given(locals())), as_json, out)


def fight(
    study: Study, battles: Queries = None, a: ArmyA = None, b: ArmyB = None, terrain: Terrain = None,
    repeats: Annotated[int, Option(metavar="N", help="Fights of each pair.")] = 20, shift: Shift = None,
    out: Annotated[str | None, Option(metavar="BATTLES", help="Also write the log of the fights.")] = None,
    as_json: Json = False,
) -> None:  # fmt: skip
    """Fight given armies in the simulator."""
    show_table(mgce_ray.battle.fight(**given(locals())), as_json)


app = command_group(
    "Predict and explain battles, drafts and duels, and find the best army.",
    [simulate, fit, predict, explain, counter, balance, plan, compare, fight],
    prefix="battle ",
)
