"""Who plays which agents of a cell."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from mgce_ray.common.errors import UserError, listing, naming
from mgce_ray.common.user_code import package_of
from mgce_ray.core.cells import Cell, Scenario
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Agents, Arena, Repeatability, Seat
from mgce_ray.games.catalog import game_module, make_arena
from mgce_ray.games.env_runners import SOLE_AGENT
from mgce_ray.games.training_wrappers import TrainingSetup
from mgce_ray.policies.catalog import is_python, load_policy, training_setup
from mgce_ray.policies.perturbations import perturbed
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.random_and_idle import IdlePolicy


@dataclass(frozen=True)
class Lineup:
    controlled: Agents
    policies: list[Policy]


def sources(spec: StrategySpec, game: str) -> dict[str, str]:
    """The policy for each pattern of agent names."""
    if spec.agents:
        return spec.agents
    if isinstance(spec.policy, str):
        return {"*": spec.policy}
    if game not in (spec.policy or {}):
        raise UserError(f"policy: it has none for the game {game!r}, only for {listing(spec.policy or ())}. Add one.")
    return {"*": (spec.policy or {})[game]}


def arena_for(cell: Cell, root: str, known: Repeatability = Repeatability.SEEDED) -> Arena:
    """A new arena of the `cell`'s scenario, as its strategy needs it. `root` and `known` are as for `make_arena`."""
    setup = setup_of(cell, root)
    with naming(cell.scenario.place):
        return make_arena(cell.scenario.spec, root, setup, known)


def setup_of(cell: Cell, root: str) -> TrainingSetup:
    """What the `cell`'s strategy needs around the game. `root` is the study's folder."""
    game = cell.scenario.spec.game
    with naming(f"strategies.{cell.strategy}"):
        return training_setup(sources(cell.spec, game).values(), cell.spec, game, root)


def packages(cell: Cell) -> set[str]:
    """The Python packages that a `cell` names, for its game, its wrappers and its policies."""
    game, others = cell.scenario.spec.game, cell.scenario.spec.others
    references = [game_module(game), *(wrapper.name for wrapper in cell.scenario.spec.wrappers)]
    for spec in filter(None, (cell.spec, others)):
        references += [*filter(is_python, sources(spec, game).values()), spec.network]
    return {package_of(reference) for reference in references if reference}


def cast(cell: Cell, arena: Arena, root: str, learner: Callable[[Seat], Policy] | None = None) -> Lineup:
    """Load a policy for every agent.

    Args:
        cell: says who plays which agents.
        arena: where they will play.
        root: the study's folder.
        learner: makes the policy for each seat of the cell's strategy, in place of the one that the study names.
    """
    scenario = cell.scenario
    with naming(scenario.place):
        controlled, active, rest = roles(scenario, arena)
        policies = _seated(scenario.spec.others, rest, scenario.spec.game, arena, root) if scenario.spec.others else []
    with naming(f"strategies.{cell.strategy} in {scenario.place}"):
        strategy_policies = (
            list(map(learner, arena.seats(active)))
            if learner
            else _seated(cell.spec, active, scenario.spec.game, arena, root)
        )
        policies += [perturbed(policy, scenario.perturb) for policy in strategy_policies]
    idle = arena.seats(tuple(agent for agent in controlled if agent not in active))
    return Lineup(controlled, policies + [IdlePolicy(seat) for seat in idle])


def roles(scenario: Scenario, arena: Arena) -> tuple[Agents, Agents, Agents]:
    """The strategy's agents, those of them that are not disabled, and everyone else."""
    spec, disabled = scenario.spec, scenario.perturb.disabled
    controlled = _matching(arena.agents, spec.controls or ["*"], "controls")
    idle = _matching(controlled, [disabled], "perturb.disabled") if disabled else ()
    rest = tuple(agent for agent in arena.agents if agent not in controlled)
    if rest and not spec.others:
        raise UserError(f"others: nobody plays {listing(rest)}. Name a policy for them, such as `others: random`.")
    if spec.others and not rest:
        raise UserError("others: the strategy controls every agent. Say which are its own with `controls`.")
    return controlled, tuple(agent for agent in controlled if agent not in idle), rest


def _matching(agents: Agents, patterns: Iterable[str], key: str) -> Agents:
    def matches(agent: str, pattern: str) -> bool:
        return fnmatchcase(agent, pattern) or (pattern not in agents and agent == f"{SOLE_AGENT}_{pattern}")

    for pattern in patterns:
        if not any(matches(agent, pattern) for agent in agents):
            raise UserError(f"{key}: {pattern!r} matches no agent. Choose from: {listing(agents)}.")
    return tuple(agent for agent in agents if any(matches(agent, pattern) for pattern in patterns))


def _seated(spec: StrategySpec, agents: Agents, game: str, arena: Arena, root: str) -> list[Policy]:
    policies = []
    for pattern, source in sources(spec, game).items():
        taken = tuple(agent for agent in _matching(arena.agents, [pattern], "agents") if agent in agents)
        agents = tuple(agent for agent in agents if agent not in taken)
        policies += [load_policy(source, spec, game, arena, seat, root) for seat in arena.seats(taken)]
    if agents:
        raise UserError(f"agents: no pattern matches {listing(agents)}. Add one.")
    return policies
