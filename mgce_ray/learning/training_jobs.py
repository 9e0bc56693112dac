"""What a study asks to be learnt: one lesson per learnt strategy and game."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from mgce_ray.common.errors import UserError, naming
from mgce_ray.core.cells import Cell
from mgce_ray.core.study import Study
from mgce_ray.core.training_spec import ALGORITHMS, TrainingSpec
from mgce_ray.games.arena import Arena
from mgce_ray.games.catalog import make_arena
from mgce_ray.policies.catalog import LEARNERS_SETUP
from mgce_ray.policies.learnt.team_network import Roster, feature_count
from mgce_ray.policies.learnt.team_policy import action_size
from mgce_ray.rollouts.format_1_identity import Format1Identities
from mgce_ray.rollouts.lineup import roles


@dataclass(frozen=True)
class TrainingJob:
    strategy: str
    game: str
    training: TrainingSpec
    root: str
    cells: list[Cell]  # the game's variants in the base environment; shifts are never learnt from
    seed: int
    identity: str

    def arena(self, cell: Cell) -> Arena:
        """Learning follows rewards, so an episode goes on after a success unless the game ends it."""
        with naming(cell.scenario.place):
            return make_arena(cell.scenario.spec.model_copy(update={"score": "return"}), self.root, LEARNERS_SETUP)

    def roster(self) -> Roster:
        """Refuses an algorithm that does not suit the game."""
        with naming(f"strategies.{self.strategy}"):
            first, *others = (self._roster(cell) for cell in self.cells)
            if any(other != first for other in others):
                raise UserError(
                    f"the scenarios of {self.game} differ in their agents or spaces, and one policy must play all."
                )
        return first

    def _roster(self, cell: Cell) -> Roster:
        arena = self.arena(cell)
        agents, algorithm, wanted = roles(cell.scenario, arena)[0], self.training.algorithm, cell.spec.actions
        seats = {agent: (n, seat) for n, seat in enumerate(arena.seats(agents)) for agent in seat.agents}
        arena.close()
        for kind in [kind for kind in ALGORITHMS[algorithm] if wanted in (None, kind)]:
            own = [next((s for s in seats[agent][1].action_spaces if _is(s, kind)), None) for agent in agents]
            if all(space is not None for space in own):
                observed = [feature_count(seats[agent][1].observation_space) for agent in agents]
                groups = [n if arena.turn_based else seats[agent][0] for n, agent in enumerate(agents)]
                return Roster(list(agents), observed, list(map(action_size, own)), groups, kind == "discrete")
        given = [space for _, seat in seats.values() for space in seat.action_spaces]
        suited = [
            name
            for name, kinds in ALGORITHMS.items()
            if any(_is(given[-1 if wanted == "discrete" else 0], k) for k in kinds)
        ]
        raise UserError(
            f"{algorithm} needs {' or '.join(ALGORITHMS[algorithm])} actions, and {self.game} is played with "
            f"{wanted or given[0]}. "
            + (f"Choose from: {', '.join(suited)}." if suited else "Learning needs a Discrete or a bounded Box space.")
        )


def _is(space: Any, kind: str) -> bool:
    return (
        isinstance(space, spaces.Discrete)
        if kind == "discrete"
        else isinstance(space, spaces.Box) and space.is_bounded()
    )


def lessons(study: Study) -> Iterator[TrainingJob]:
    identities = Format1Identities(study)
    for strategy, spec in study.strategies.items():
        for game in dict.fromkeys(scenario.game for scenario in study.scenarios.values()):
            if spec.learn:
                yield TrainingJob(strategy, game, spec.learn, study.root, *identities.of_training(strategy, game))
