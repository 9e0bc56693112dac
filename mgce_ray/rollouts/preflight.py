"""Finding out what would go wrong in a campaign, before it starts."""

from collections.abc import Iterable
from typing import Any

from mgce_ray.core.cells import Cell, Scenario, scenarios_of
from mgce_ray.core.errors import UserError, naming
from mgce_ray.core.progress import log
from mgce_ray.core.scores import BASE
from mgce_ray.core.study import Study
from mgce_ray.games.catalog import BUILT_IN, make_arena
from mgce_ray.rollouts.player import Failure, Probe, observation_shapes
from mgce_ray.rollouts.schedule import Schedule, Workers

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


def preflight(cells: list[Cell], unplayed: list[Cell], workers: Workers) -> list[tuple[Cell, Probe | Failure]]:
    """Probe one variant of each pairing in `unplayed`. A mistake in the study raises; a failure in play does not."""
    _check_shapes(cells, unplayed, workers)
    firsts: dict[tuple[str, str, str], Cell] = {}
    for cell in unplayed:
        firsts.setdefault(cell.pairing, cell)
    found: dict[tuple[str, str, str], Probe | Failure] = {}
    schedule = Schedule(firsts.values(), lambda c, probe: found.update({c.key: probe}), lambda c: (c.pairing[:2], 1))
    workers.run("probe", schedule)
    probes = [(cell, found[cell.key]) for cell in firsts.values()]
    _refuse(probe for _, probe in probes)
    finished = [(c.scenario, p.success_reported) for c, p in probes if isinstance(p, Probe) and p.finished]
    _refuse(Failure(f"{s.place}: {unreported_success(s)}", in_study=True) for s in silent_scenarios(finished))
    return probes


def silent_scenarios(reports: list[tuple[Scenario, bool]]) -> list[Scenario]:
    """Those scored on success, of a family in which no episode said whether it succeeded."""
    heard = {(scenario.family, scenario.spec.game) for scenario, reported in reports if reported}
    return [s for s, _ in reports if s.spec.score in ("success", "speed") and (s.family, s.spec.game) not in heard]


def unreported_success(scenario: Scenario) -> str:
    return (
        f"the score is {scenario.spec.score}, but the game never put {scenario.spec.success.key!r} in its info. "
        "Report it, true or false, on the last step; or name the key with `success`; or use `score: return`."
    )


def _check_shapes(cells: list[Cell], unplayed: list[Cell], workers: Workers) -> None:
    names = {cell.scenario.name for cell in unplayed}
    scenarios = [scenario for scenario in scenarios_of(cells) if scenario.name in names]
    shapes: dict[tuple[str, str], Any] = {}
    schedule = Schedule(scenarios, lambda s, v: shapes.update({(s.name, s.environment): v}), lambda s: (s.family, 1))
    workers.run("inspect", schedule)
    _refuse(shapes[scenario.name, scenario.environment] for scenario in scenarios)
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


def _refuse(results: Iterable[object]) -> None:
    mistakes = dict.fromkeys(r.cause for r in results if isinstance(r, Failure) and r.in_study)
    # A mistake in the base environment shows again under every shift.
    first = [mistake for mistake in mistakes if " under shifts." not in mistake] or list(mistakes)
    if first:
        raise UserError("\n".join(first[:SHOWN_MISTAKES]))
