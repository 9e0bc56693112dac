"""Capability models as a kind of model: their classes by name, and their report."""

from mgce_ray.capability.catalog import CAPABILITY_MODELS
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.fitting.model_kinds import ModelKind


def report_page(title: str, model: CapabilityModel) -> str:
    # Imported here, since loading a model should not import Plotly.
    from mgce_ray.capability.report.page import model_report

    return model_report(model).page(title)


KIND = ModelKind(CapabilityModel, CAPABILITY_MODELS, report_page)
