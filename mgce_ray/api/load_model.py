"""`load_model`: a stored model of any kind."""

from mgce_ray.fitting.model_kinds import load_model

__all__ = ["load_model"]
