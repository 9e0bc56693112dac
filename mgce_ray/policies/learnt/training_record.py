"""The record that `mgce learn` stores in a weights file's metadata. Reading it needs no torch."""

import json
from pathlib import Path
from typing import Any

import safetensors

from mgce_ray.common.errors import UserError

RECORD_KEY = "mgce_ray"  # in the safetensors metadata
WEIGHTS_FORMAT = 1
NAME_THE_NETWORK = "Name its class beside `policy`, as in {policy: FILE, network: my_module:MyNetwork}."


def training_record(path: Path) -> dict[str, Any]:
    """What `mgce learn` stored with a policy: its game, seed, steps, settings and team."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            record = json.loads((file.metadata() or {})[RECORD_KEY])
    except (KeyError, safetensors.SafetensorError) as error:
        raise UserError(f"{path.name} was not written by `mgce learn`, or is damaged. {NAME_THE_NETWORK}") from error
    if record["format_version"] > WEIGHTS_FORMAT:
        raise UserError(f"{path.name} is in a newer format than this release reads. Upgrade mgce-ray.")
    return record
