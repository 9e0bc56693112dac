"""`run` for a study of battles."""

from contextlib import nullcontext

from mgce_ray.api.battle.balance import balance
from mgce_ray.api.report import report
from mgce_ray.api.run_results import BattleRunResult
from mgce_ray.api.shared_options import LONG_FIT_ROWS, in_range
from mgce_ray.battles.logs import read_log
from mgce_ray.battles.models.battle_model import MIN_BATTLES, BattleModel
from mgce_ray.battles.models.catalog import DEFAULT
from mgce_ray.battles.units import units_for
from mgce_ray.common.folder_lock import locked
from mgce_ray.common.hashing import digest
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.common.tracking_events import emit
from mgce_ray.core.study_file import StudySource, dump_study, study_label
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.distributed.train import fit_on_ray
from mgce_ray.distributed.workers import needs_ray
from mgce_ray.fitting.fit_loop import fit_here
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.table_files import write_table
from mgce_ray.tracking import tracked
from mgce_ray.workflows.battle_simulation import load_simulation, simulated


def run_battles(
    study: StudySource, out: PathLike, workers: int | None, address: str | None, wandb: str | None
) -> BattleRunResult:
    """Simulate, fit and report. The arguments are those of `run`."""
    simulation, folder = load_simulation(study), RunFolder.for_writing(out)
    in_range(f"{study_label(study)}: battles.count", simulation.study.battles.count, MIN_BATTLES, 10**8)
    with (
        locked(folder.root) as token,
        tracked(wandb, "run", simulation.study.model_dump(mode="json", exclude={"root"})),
    ):
        folder.begin(digest([shard.name for shard in simulation.shards]), dump_study(simulation.study))
        is_long = simulation.study.battles.count >= LONG_FIT_ROWS
        with ray_session(address, workers) if (uses_train := is_long or needs_ray(workers, address)) else nullcontext():
            battles = simulated(simulation, folder / "episodes", (folder.root, token), workers, address)
            write_table(battles, folder / "battles.csv")
            log.info("Fitting the battle model%s.", " with Ray Train" * uses_train)
            battle_log = read_log(battles).battles
            units = units_for(simulation.units, battle_log.vocabulary.units)
            fitter = fit_on_ray if uses_train else fit_here
            model = BattleModel.fit(battle_log, DEFAULT, units, fitter, simulation.study.seed)
        model.save(folder / "model")
        emit({"model": model, "balance": (table := balance(model))})
        return BattleRunResult(battles, model, table, report(folder.root))
