"""The capability models, by name."""

from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.naive_baselines import NAIVE_BASELINES
from mgce_ray.capability.psychometric_baselines import PSYCHOMETRIC_BASELINES
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_kinds import load_model

# A new model is one more row here.
_MODELS: list[type[CapabilityModel]] = [
    MgceGp,
    Mgce,
    *PSYCHOMETRIC_BASELINES,
    *NAIVE_BASELINES,
]
CAPABILITY_MODELS = {model.name: model for model in _MODELS}


def load_capability_model(source: Model | PathLike) -> CapabilityModel:
    return load_model(source, kind="capability")
