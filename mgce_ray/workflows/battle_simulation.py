"""The battle simulator's public functions. They import numba and Ray only when called."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mgce_ray.api.arguments import check_workers, in_range
from mgce_ray.battles.analysis.predictions import asked_battles
from mgce_ray.battles.battle_arrays import Army
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.folder_lock import locked
from mgce_ray.common.hashing import derive_seed
from mgce_ray.common.progress_bar import log, progress_bar
from mgce_ray.common.storage import Location, PathLike, output_file
from mgce_ray.core.battle_study import BattleStudy
from mgce_ray.core.study_file import find_study, read_any_study
from mgce_ray.tables.table_files import TableSource, write_table

if TYPE_CHECKING:
    from mgce_ray.battles.simulation_shards import Simulation

LOG_COLUMNS = ["terrain", "army_a", "army_b", "winner"]


def simulate(study: PathLike, out: PathLike, *, workers: int | None = None, address: str | None = None) -> pd.DataFrame:
    """Fight a study's random armies on Ray, and write the log. The folder `OUT.shards` lets a rerun resume."""
    check_workers(workers)
    simulation, target = load_simulation(study), output_file(out)
    shards = target.parent / f"{target.name}.shards"
    if target.exists() and not shards.is_folder():
        raise UserError(
            f"{target}: it exists, and was not written by a simulation. Give {argument('out')} another name."
        )
    with locked(shards) as token:
        battles = simulated(simulation, shards, (shards, token), workers, address)
        write_table(battles, target)
    return battles


def fight(
    study: PathLike = "battles",
    battles: TableSource | None = None,
    *,
    a: Army | None = None,
    b: Army | None = None,
    terrain: str | None = None,
    repeats: int = 20,
) -> pd.DataFrame:
    """Fight given armies in the simulator: each row of `battles`, or `a` against `b`. It adds A's `wins` and `draws`.

    Both are shares of the `repeats`. A battle without a terrain goes round the study's terrains.
    """
    from mgce_ray.battles.simulator import MAX_UNITS

    simulation = load_simulation(study)
    rows, given = asked_battles(simulation.vocabulary, battles, a, b, terrain)
    in_range("the number of units on a side", int(given.counts.sum(2).max()), 0, MAX_UNITS)
    repeated = given[np.repeat(np.arange(len(given)), in_range(argument("repeats"), repeats, 1, 10**7 // len(given)))]
    grounds = [simulation.vocabulary.terrains.index(name) for name in simulation.study.battles.terrains]
    np.copyto(repeated.terrain, np.resize(grounds, len(repeated)), where=repeated.terrain < 0)
    seeds = derive_seed(simulation.study.seed, "fight") + np.arange(len(repeated))
    outcome = simulation.fight(repeated, seeds)[:, 0].reshape(len(given), repeats)
    return rows.assign(wins=(outcome == 1).mean(1), draws=(outcome == 0.5).mean(1))


def load_simulation(study: PathLike) -> "Simulation":
    from mgce_ray.battles.simulation_shards import Simulation

    declared = read_any_study(find_study(study))
    if not isinstance(declared, BattleStudy):
        raise UserError(f"{study}: it has no `battles` section. For a start, copy the bundled study called battles.")
    with naming(study):
        return Simulation(declared)


def _simulation(study: BattleStudy, copies: object) -> "Simulation":
    from mgce_ray.battles.simulation_shards import Simulation

    return Simulation(study)


def simulated(
    simulation: "Simulation", folder: Location, claim: tuple[Location, str], workers: int | None, address: str | None
) -> pd.DataFrame:
    """The log, after fighting the shards that `folder` lacks."""
    from mgce_ray.distributed.actor_pool import ActorPool
    from mgce_ray.distributed.runtime import ray_session
    from mgce_ray.distributed.study_bundle import Bundle
    from mgce_ray.rollouts.episode_store import EpisodeStore, Summary
    from mgce_ray.rollouts.files_to_ship import needed_files
    from mgce_ray.rollouts.schedule import Schedule

    study, store, names = simulation.study, EpisodeStore(folder, claim), {shard.name for shard in simulation.shards}
    simulation.adopt_format_1(store)
    earlier = store.current()
    store.keep_only(names)
    held = store.held()
    missing = [shard for shard in simulation.shards if shard.name not in held]
    if reused := study.battles.count - sum(len(shard.battles) for shard in missing):
        log.info("Reused %s of %s battles.", f"{reused:,}", f"{study.battles.count:,}")
    elif earlier:
        log.warning("Fighting all battles again, because the study, its units or the simulator's rules changed.")
    if missing:
        with (
            ray_session(address, workers),
            ActorPool(_simulation, study, Bundle.of(study.root, needed_files(study)), workers) as pool,
            progress_bar("Fighting", sum(len(shard.battles) for shard in missing)) as advance,
        ):

            def receive(_: object, result: object) -> None:
                if not isinstance(result, Summary):
                    raise RuntimeError(f"the simulator failed: {result}")
                advance(result.episodes)

            pool.run("play", Schedule(missing, receive, lambda shard: ("battles", len(shard.battles))), store)
        store.keep_only(names)
    return store.read(["battle"])[LOG_COLUMNS]
