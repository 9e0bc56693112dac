"""Evaluate game strategies on Ray. Each `mgce` command is the function of the same name here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mgce_ray.api.battle import fit as battle
    from mgce_ray.api.compare import compare
    from mgce_ray.api.convert import convert, rliable_arrays
    from mgce_ray.api.fit import fit, plan, predict, profile, stats
    from mgce_ray.api.init import init
    from mgce_ray.api.learn import learn
    from mgce_ray.api.probe import probe
    from mgce_ray.api.replay import replay
    from mgce_ray.api.report import report
    from mgce_ray.api.run import run
    from mgce_ray.api.serve import serve
    from mgce_ray.api.submit import submit
    from mgce_ray.client import ServiceError, connect
    from mgce_ray.common.errors import CampaignError, UserError
    from mgce_ray.core.study_schema import schema
    from mgce_ray.fitting.model_kinds import load_model
    from mgce_ray.games.built_in.parallel_env import parallel_env
    from mgce_ray.workflows.campaign_job import check, episodes, rollout

__all__ = [
    "CampaignError",
    "ServiceError",
    "UserError",
    "battle",
    "check",
    "compare",
    "connect",
    "convert",
    "episodes",
    "fit",
    "init",
    "learn",
    "load_model",
    "parallel_env",
    "plan",
    "predict",
    "probe",
    "profile",
    "replay",
    "report",
    "rliable_arrays",
    "rollout",
    "run",
    "schema",
    "serve",
    "stats",
    "submit",
]

# Imported on first use, so that each command loads only what it needs of torch, numba and Ray.
_HOMES = {
    "core.study_schema": ["schema"],
    "pipeline.conversions": ["convert", "rliable_arrays"],
    "pipeline.starters": ["init"],
    "client": ["ServiceError", "connect"],
    "core.errors": ["CampaignError", "UserError"],
    "games.parallel_env": ["parallel_env"],
    "models.catalog": ["load_model"],
    "pipeline.campaigns": ["check", "episodes", "rollout"],
    "pipeline.capabilities": ["fit", "plan", "predict", "profile", "stats"],
    "pipeline.comparisons": ["compare"],
    "pipeline.probes": ["probe"],
    "pipeline.learn": ["learn"],
    "pipeline.main_job": ["run"],
    "pipeline.replay": ["replay"],
    "pipeline.reports": ["report"],
    "pipeline.servers": ["serve"],
    "pipeline.submissions": ["submit"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "battle":
            return importlib.import_module("mgce_ray.api.battle.fit")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"mgce_ray.{home}"), name)
        raise AttributeError(f"module 'mgce_ray' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
