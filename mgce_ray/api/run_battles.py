"""`run` for a study of battles."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd

from mgce_ray.api.battle.balance import balance
from mgce_ray.api.battle.plan import MAX_PLANNED
from mgce_ray.api.report import report
from mgce_ray.api.run_results import BattleRunResult
from mgce_ray.api.shared_options import LONG_FIT_ROWS, in_range
from mgce_ray.battles.analysis.patch_plans import planned_battles
from mgce_ray.battles.fit_model import MIN_BATTLES, MIN_PATCH_BATTLES, fit_log, fit_patch
from mgce_ray.battles.logs import read_log
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.catalog import DEFAULT
from mgce_ray.battles.models.unit_changes import changed_units
from mgce_ray.battles.simulation_shards import Simulation
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.folder_lock import locked
from mgce_ray.common.hashing import derive_seed, digest
from mgce_ray.common.log import log
from mgce_ray.common.storage import Location, PathLike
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
    study: StudySource, out: PathLike, budget: int | None, workers: int | None, address: str | None, wandb: str | None
) -> BattleRunResult:
    """Simulate, fit, adapt to each patch, and report. The arguments are those of `run`."""
    simulation, folder = load_simulation(study), RunFolder.for_writing(out)
    in_range(f"{study_label(study)}: battles.count", simulation.study.battles.count, MIN_BATTLES, 10**8)
    counts = {name: patch.count if budget is None else budget for name, patch in simulation.study.shifts.items()}
    if budget is not None and not counts:
        raise UserError(f"{study_label(study)}: it has no shifts. Leave out {argument('budget')}.")
    for name, count in counts.items():
        place = f"{study_label(study)}: shifts.{name}.count" if budget is None else argument("budget")
        in_range(place, count, MIN_PATCH_BATTLES, MAX_PLANNED)
    patches = {name: simulation.patched(name) for name in simulation.study.shifts}
    identity = digest(
        [shard.name for each in (simulation, *patches.values()) for shard in each.shards], *counts.items()
    )
    with (
        locked(folder.root) as token,
        tracked(wandb, "run", simulation.study.model_dump(mode="json", exclude={"root"})),
    ):
        folder.begin(identity, dump_study(simulation.study))
        is_long = simulation.study.battles.count >= LONG_FIT_ROWS
        with ray_session(address, workers) if (uses_train := is_long or needs_ray(workers, address)) else nullcontext():
            battles = simulated(simulation, folder / "episodes", (folder.root, token), workers, address)
            write_table(battles, folder / "battles.csv")
            log.info("Fitting the battle model%s.", " with Ray Train" * uses_train)
            fitter = fit_on_ray if uses_train else fit_here
            model = fit_log(read_log(battles), DEFAULT, simulation.units, fitter, simulation.study.seed)
        model.save(folder / "model")
        shifts = {
            name: _adapted(model, patch, counts[name], folder / "shifts" / name) for name, patch in patches.items()
        }
        emit({"model": model, "balance": (table := balance(model))})
        return BattleRunResult(battles, model, table, report(folder.root), shifts)


def _adapted(model: BattleModel, patch: Simulation, count: int, folder: Location) -> BattleModel:
    """Plan and fight `count` battles under one `patch`, learn from them, and write to its `folder`."""
    patched, study, fought = model.with_units(patch.units), patch.study, None
    if len(changed := changed_units(model.odds.roster, patched.odds.roster)):  # new costs alone need no battles
        log.info("Fighting %s planned battles under %s.", f"{count:,}", patch.shift)
        remains = np.isin(model.vocabulary.units, patch.vocabulary.units)[model.examples.units]
        hosts = replace(patched, examples=patched.examples[(remains | (model.examples.counts == 0)).all(axis=(1, 2))])
        planned = planned_battles(hosts, changed, count, study.seed)
        battles = patch.fought(planned, derive_seed(study.seed, "patch") + np.arange(len(planned)))
        write_table(battles, folder / "battles.csv")
        fought = read_log(battles).battles
    adapted = fit_patch(model, patched, fought, None, study.seed)
    adapted.save(folder / "model")
    write_table(pd.DataFrame(adapted.changes), folder / "changes.csv")
    return adapted
