"""Evaluate game strategies on Ray. Each `mgce` command is the function of the same name here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mgce_ray import battle, datasets
    from mgce_ray.api.check import check
    from mgce_ray.api.compare import compare
    from mgce_ray.api.convert import convert, rliable_arrays
    from mgce_ray.api.episodes import episodes
    from mgce_ray.api.figures import figures
    from mgce_ray.api.fit import fit
    from mgce_ray.api.init import init
    from mgce_ray.api.learn import learn
    from mgce_ray.api.load_model import load_model
    from mgce_ray.api.plan import plan
    from mgce_ray.api.predict import predict
    from mgce_ray.api.probe import probe
    from mgce_ray.api.profile import profile
    from mgce_ray.api.replay import replay
    from mgce_ray.api.report import report
    from mgce_ray.api.rollout import rollout
    from mgce_ray.api.run import run
    from mgce_ray.api.serve import serve
    from mgce_ray.api.stats import stats
    from mgce_ray.api.submit import submit
    from mgce_ray.client import ServiceError, connect
    from mgce_ray.common.errors import CampaignError, ReplayMismatch, UserError
    from mgce_ray.core.study_file import CONFIGS
    from mgce_ray.core.study_schema import schema
    from mgce_ray.distributed.runtime import ray_session
    from mgce_ray.games.built_in.parallel_env import parallel_env

__all__ = [
    "CONFIGS",
    "CampaignError",
    "ReplayMismatch",
    "ServiceError",
    "UserError",
    "battle",
    "check",
    "compare",
    "connect",
    "convert",
    "datasets",
    "episodes",
    "figures",
    "fit",
    "init",
    "learn",
    "load_model",
    "parallel_env",
    "plan",
    "predict",
    "probe",
    "profile",
    "ray_session",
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

# Imported on first use, so that each command loads only what it needs of torch, numba and Ray. Any other function
# is in the file of its own name under `api/`.
_SUBMODULES = ("battle", "datasets")
_HOMES = {
    "rliable_arrays": "api.convert",
    "schema": "core.study_schema",
    "ServiceError": "client",
    "connect": "client",
    "CampaignError": "common.errors",
    "ReplayMismatch": "common.errors",
    "UserError": "common.errors",
    "parallel_env": "games.built_in.parallel_env",
    "ray_session": "distributed.runtime",
    "CONFIGS": "core.study_file",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'mgce_ray' has no attribute {name!r}")
        if name in _SUBMODULES:
            return importlib.import_module(f"mgce_ray.{name}")
        return getattr(importlib.import_module(f"mgce_ray.{_HOMES.get(name, f'api.{name}')}"), name)

    def __dir__() -> list[str]:
        return __all__
