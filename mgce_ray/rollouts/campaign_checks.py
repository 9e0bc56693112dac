"""Finding out what would go wrong in a campaign, before it starts."""

from collections.abc import Callable, Iterable, Sequence

from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.log import log
from mgce_ray.core.cells import Cell, Key, Scenario, scenarios_of
from mgce_ray.core.study import ScenarioSpec, Study, info_score_of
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

    The checkpoints of one strategy are alike, so one stands for all in each pairing, and each other is tried once.

    Args:
        study: what is to be played.
        cells: all of its cells.
        unplayed: those with episodes left to play.
        workers: who plays.
        batch_of: gives a cell's batch size, or 0 if the dry run is to choose one.
    """
    _check_shapes(cells, unplayed, workers)
    firsts: dict[Key, Cell] = {}
    entrants: set[tuple[str, str]] = set()
    kinds: set[Key] = set()
    for cell in unplayed:
        if (entrant := (cell.strategy, cell.scenario.spec.game)) not in entrants or cell.kind not in kinds:
            firsts[cell.pairing] = cell
        entrants.add(entrant)
        kinds.add(cell.kind)
    shards = [dry_run_shard(cell, study.episodes, batch_of(cell)) for cell in firsts.values()]
    results = run_each(workers, "dry_run", shards, lambda s: s.cell.pairing[:2], lambda s: s.cell.variant)
    refuse_mistakes(results)
    dry_runs = list(zip(firsts.values(), results, strict=True))
    finished = [(c.scenario, run.reported) for c, run in dry_runs if isinstance(run, DryRun) and not run.pace.is_guess]
    mistakes = []
    for scenario, measure in unreported(finished):
        message = f"{scenario.place}: {why_unreported(scenario, measure)}"
        if not _is_sum(measure):
            mistakes.append(Failure(message, in_study=True))
        elif scenario.environment == BASE:  # it may be rare, so only the whole campaign can show that it never comes
            log.warning("%s So far only a few episodes were played.", message)
    refuse_mistakes(mistakes)
    return dry_runs


def unreported(reports: Sequence[tuple[Scenario, Sequence[str]]]) -> list[tuple[Scenario, str]]:
    """Scenarios, each with a measure whose info key no episode of its family reported.

    `reports` are scenarios with the keys that some of their episodes reported.
    """
    heard = {(scenario.family, scenario.spec.game, key) for scenario, keys in reports for key in keys}
    return [
        (scenario, measure)
        for scenario in {(scenario.name, scenario.environment): scenario for scenario, _ in reports}.values()
        for measure in scenario.spec.measures
        if _needs_a_report(scenario.spec, measure)
        and (scenario.family, scenario.spec.game, scenario.spec.key_of(measure)) not in heard
    ]


def _needs_a_report(spec: ScenarioSpec, measure: str) -> bool:
    """A score from the info, unless it is a sum, fails each episode that lacks its key instead."""
    fails_episodes = measure == spec.score and spec.info_score and not _is_sum(measure)
    return spec.key_of(measure) is not None and not fails_episodes


def _is_sum(measure: str) -> bool:
    return (score := info_score_of(measure)) is not None and score.reduction == "sum"


def why_unreported(scenario: Scenario, measure: str) -> str:
    """What to tell the user of a `scenario` whose game never reported what a `measure` needs."""
    spec, is_score = scenario.spec, measure == scenario.spec.score
    fact = (
        f"{'the score' if is_score else 'a metric'} is {measure}, but the game never put {spec.key_of(measure)!r} in "
        "its info."
    )
    if info_score_of(measure):
        return f"{fact} Check the key."
    otherwise = "use `score: return`" if is_score else "remove the metric"
    return f"{fact} Report it, true or false, on the last step; or name the key with `success`; or {otherwise}."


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
