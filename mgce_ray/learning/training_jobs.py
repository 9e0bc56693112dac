"""Training jobs: one for each strategy that has `learn`, in each of the study's games."""

from collections.abc import Iterator
from dataclasses import dataclass

from gymnasium import Space, spaces

from mgce_ray.common.errors import UserError, naming
from mgce_ray.core.cells import Cell
from mgce_ray.core.study import Study
from mgce_ray.core.training_spec import ALGORITHMS, ActionType, TrainingSpec
from mgce_ray.games.arena import Arena
from mgce_ray.games.catalog import make_arena
from mgce_ray.policies.catalog import LEARNERS_SETUP
from mgce_ray.policies.learnt.roster import Roster, feature_count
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
    identity: str  # a hash of everything that decides the weights

    def arena(self, cell: Cell) -> Arena:
        """Learning follows rewards, so an episode goes on after a success unless the game ends it."""
        with naming(cell.scenario.place):
            spec = cell.scenario.spec.model_copy(update={"score": "return", "metrics": []})
            return make_arena(spec, self.root, LEARNERS_SETUP)

    def roster(self) -> Roster:
        """The team to train. Refuses an algorithm that does not suit the game."""
        with naming(f"strategies.{self.strategy}"):
            first, *others = (self._roster(cell) for cell in self.cells)
            if any(other != first for other in others):
                raise UserError(
                    f"the scenarios of {self.game} differ in their agents or spaces, and one policy must play all."
                )
        return first

    def _roster(self, cell: Cell) -> Roster:
        arena = self.arena(cell)
        agents, requested = roles(cell.scenario, arena)[0], cell.spec.actions
        seats = arena.seats(agents)
        arena.close()
        seat_number = {agent: number for number, seat in enumerate(seats) for agent in seat.agents}
        agent_seats = [seats[seat_number[agent]] for agent in agents]
        for action_type in ALGORITHMS[self.training.algorithm].action_types:
            if requested not in (None, action_type):
                continue
            matching = [[s for s in seat.action_spaces if _has_type(s, action_type)] for seat in agent_seats]
            if all(matching):
                return Roster(
                    agents=list(agents),
                    observed=[feature_count(seat.observation_space) for seat in agent_seats],
                    actions=[action_size(options[0]) for options in matching],
                    groups=[n if arena.turn_based else seat_number[agent] for n, agent in enumerate(agents)],
                    discrete=action_type == "discrete",
                )
        raise UserError(self._explain_mismatch([space for seat in seats for space in seat.action_spaces], requested))

    def _explain_mismatch(self, action_spaces: list[Space], requested: str | None) -> str:
        played = action_spaces[-1 if requested == "discrete" else 0]
        suitable = [
            name
            for name, algorithm in ALGORITHMS.items()
            if any(_has_type(played, action_type) for action_type in algorithm.action_types)
        ]
        remedy = (
            f"Choose from: {', '.join(suitable)}." if suitable else "Learning needs a Discrete or a bounded Box space."
        )
        name = self.training.algorithm
        return (
            f"{name} needs {' or '.join(ALGORITHMS[name].action_types)} actions, and {self.game} is played with "
            f"{requested or action_spaces[0]}. {remedy}"
        )


def _has_type(space: Space, action_type: ActionType) -> bool:
    if action_type == "discrete":
        return isinstance(space, spaces.Discrete)
    return isinstance(space, spaces.Box) and space.is_bounded()


def training_jobs(study: Study) -> Iterator[TrainingJob]:
    identities = Format1Identities(study)
    for strategy, spec in study.strategies.items():
        for game in dict.fromkeys(scenario.game for scenario in study.scenarios.values()):
            if spec.learn:
                yield TrainingJob(strategy, game, spec.learn, study.root, *identities.of_training(strategy, game))
