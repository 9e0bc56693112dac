"""Finding out what would go wrong in a campaign, before it starts."""

from collections.abc import Callable, Iterable

from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.log import log
from mgce_ray.core.cells import Cell, Key, Scenario, scenarios_of
from mgce_ray.core.study import ScenarioSpec, Study
from mgce_ray.games.catalog import BUILT_IN, make_arena
from mgce_ray.rollouts.dry_runs import DryRun, dry_run_shard, observation_shapes
from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.schedule import Workers, run_each
from mgce_ray.tables.score_tables import BASE

SHOWN_MISTAKES = 5


def check_built_in(study: Study, cells: list[Cell]) -> None:
    """Built-in games can be checked at once, without workers."""
    for name, spec in study.scenarios.items():
        if spec.game in BUILT_IN and spec.score == "steps" and "lower_is_better" not in spec.model_fields_set:
            log.warning("scenarios.%s: more steps count as better. If quicker is, set lower_is_better.", name)
    for scenario in scenarios_of(cells):
        if scenario.spec.game in BUILT_IN:
            with naming(scenario.place):
                arena = make_arena(scenario.spec, study.root)
            observation_shapes(scenario, arena)


def preflight(
    study: Study, cells: list[Cell], unplayed: list[Cell], workers: Workers, batch_of: Callable[[Cell], int]
) -> list[tuple[Cell, DryRun | Failure]]:
    """Dry-run one variant of each pairing. A mistake in the study raises; a failure in play does not.

    Args:
        study: what is to be played.
        cells: all of its cells.
        unplayed: those with episodes left to play.
        workers: who plays.
        batch_of: gives a cell's batch size, or 0 if the dry run is to choose one.
    """
    _check_shapes(cells, unplayed, workers)
    firsts: dict[Key, Cell] = {}
    for cell in unplayed:
        firsts.setdefault(cell.pairing, cell)
    shards = [dry_run_shard(cell, study.episodes, batch_of(cell)) for cell in firsts.values()]
    results = run_each(workers, "dry_run", shards, lambda s: s.cell.pairing[:2], lambda s: s.cell.variant)
    refuse_mistakes(results)
    dry_runs = list(zip(firsts.values(), results, strict=True))
    # A key that is summed may be rare, so only the whole campaign can show that it is never reported.
    finished = [
        (cell.scenario, dry_run.reported)
        for cell, dry_run in dry_runs
        if isinstance(dry_run, DryRun) and not dry_run.pace.is_guess and not cell.scenario.spec.info_score
    ]
    refuse_mistakes(Failure(f"{s.place}: {unreported(s)}", in_study=True) for s in silent_scenarios(finished))
    return dry_runs


def silent_scenarios(reports: list[tuple[Scenario, bool]]) -> list[Scenario]:
    """Those whose score reads an info key, of a family in which no episode reported it."""
    heard = {(scenario.family, scenario.spec.game) for scenario, reported in reports if reported}
    return [s for s, _ in reports if _needs_a_report(s.spec) and (s.family, s.spec.game) not in heard]


def _needs_a_report(spec: ScenarioSpec) -> bool:
    """The other scores of an info key fail each episode that lacks it."""
    return spec.score in ("success", "speed") or bool(spec.info_score and spec.info_score.reduction == "sum")


def unreported(scenario: Scenario) -> str:
    """What to tell the user of a silent `scenario`."""
    spec = scenario.spec
    if spec.info_score:
        return f"the score is {spec.score}, but the game never put {spec.info_score.key!r} in its info. Check the key."
    return (
        f"the score is {spec.score}, but the game never put {spec.success.key!r} in its info. "
        "Report it, true or false, on the last step; or name the key with `success`; or use `score: return`."
    )


def _check_shapes(cells: list[Cell], unplayed: list[Cell], workers: Workers) -> None:
    names = {cell.scenario.name for cell in unplayed}
    firsts = [cell for cell in cells if cell.strategy == cells[0].strategy and cell.scenario.name in names]
    results = run_each(workers, "inspect", firsts, lambda cell: cell.scenario.family, lambda cell: cell.variant)
    refuse_mistakes(results)
    shapes, scenarios = dict(zip((cell.key[1:] for cell in firsts), results, strict=True)), scenarios_of(firsts)
    for scenario in scenarios:
        before, after = shapes[scenario.name, BASE], shapes[scenario.name, scenario.environment]
        if isinstance(before, Failure) or isinstance(after, Failure):
            continue
        for agent, shape in after.items():
            if shape not in ([before[agent]] if agent in before else before.values()):
                raise UserError(
                    f"shifts.{scenario.environment}: in scenario {scenario.name!r} it changes what strategy "
                    f"{cells[0].strategy!r} observes as {agent} from shape "
                    f"{before.get(agent, next(iter(before.values())))} to {shape}. "
                    "Keep the observation's size fixed, or declare the change as a scenario of its own."
                )


def refuse_mistakes(results: Iterable[object]) -> None:
    """Raise `UserError` if any of the actors' `results` is a mistake in the study."""
    mistakes = dict.fromkeys(r.cause for r in results if isinstance(r, Failure) and r.in_study)
    # A mistake in the base environment shows again under every shift.
    first = [mistake for mistake in mistakes if " under shifts." not in mistake] or list(mistakes)
    if first:
        raise UserError("\n".join(first[:SHOWN_MISTAKES]))
