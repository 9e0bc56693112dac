"""Simulating a study of battles on Ray. It imports numba and Ray only when called."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.log import log
from mgce_ray.common.progress_bar import progress_bar
from mgce_ray.common.storage import Location
from mgce_ray.core.battle_study import BattleStudy
from mgce_ray.core.study_file import StudySource, load_study, study_label

if TYPE_CHECKING:
    from mgce_ray.battles.simulation_shards import Simulation


def load_simulation(source: StudySource, shift: str | None = None) -> "Simulation":
    """The simulation of a study of battles, under its patch `shift` if given. Any other study is refused."""
    from mgce_ray.battles.simulation_shards import Simulation

    study, label = load_study(source), study_label(source)
    if not isinstance(study, BattleStudy):
        raise UserError(f"{label}: it has no `battles` section. For a start, copy the bundled study called battles.")
    with naming(label):
        simulation = Simulation(study)
    return simulation if shift is None else simulation.patched(shift)


def _actor_simulation(study: BattleStudy, copies: object, shift: str | None) -> "Simulation":
    """What each actor of the pool builds. Battles have no checkpoints, so `copies` of those go unused."""
    from mgce_ray.battles.simulation_shards import Simulation

    return Simulation(study, shift)


def simulated(
    simulation: "Simulation", folder: Location, claim: tuple[Location, str], workers: int | None, address: str | None
) -> pd.DataFrame:
    """The log, after fighting the shards that `folder` lacks. `claim` is the locked folder and its lock's token."""
    from mgce_ray.battles.simulation_shards import LOG_COLUMNS, SURVIVORS
    from mgce_ray.distributed.actor_pool import ActorPool
    from mgce_ray.distributed.runtime import ray_session
    from mgce_ray.distributed.study_bundle import Bundle
    from mgce_ray.rollouts.episode_store import EpisodeStore, Summary
    from mgce_ray.rollouts.files_to_ship import needed_files
    from mgce_ray.rollouts.schedule import Schedule

    study, store = simulation.study, EpisodeStore(folder, claim)
    names = {shard.name for shard in simulation.shards}
    simulation.adopt_format_1(store)
    had_shards = bool(store.current())
    store.keep_only(names)
    held = store.held()
    missing = [shard for shard in simulation.shards if shard.name not in held]
    to_fight = sum(len(shard.battles) for shard in missing)
    if reused := study.battles.count - to_fight:
        log.info("Reused %s of %s battles.", f"{reused:,}", f"{study.battles.count:,}")
    elif had_shards:
        log.warning("Fighting all battles again, because the study, its units or the simulator's rules changed.")
    if missing:
        build = partial(_actor_simulation, shift=simulation.shift)
        with (
            ray_session(address, workers),
            ActorPool(build, study, Bundle.of(study.root, needed_files(study)), workers) as pool,
            progress_bar("Fighting", to_fight) as advance,
        ):

            def receive(_: object, result: object) -> None:
                if not isinstance(result, Summary):
                    raise RuntimeError(f"the simulator failed: {result}")
                advance(result.episodes)

            pool.run("play", Schedule(missing, receive, lambda shard: ("battles", len(shard.battles))), store)
        store.keep_only(names)
    battles = store.read(["battle"]).reindex(columns=LOG_COLUMNS)
    if unrecorded := battles[SURVIVORS[0]].isna().sum():
        log.info("%s reused battles have no survivors on record. To get them, delete %s.", f"{unrecorded:,}", folder)
        return battles.astype(dict.fromkeys(SURVIVORS, "Int64"))
    return battles
