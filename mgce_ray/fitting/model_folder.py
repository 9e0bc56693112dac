"""A model on disk: arrays in safetensors and a JSON manifest. Nothing is pickled."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from mgce_ray.common.errors import UserError
from mgce_ray.common.hashing import digest
from mgce_ray.common.storage import Location, PathLike, locate, output_folder

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
REMARKS = "remarks"  # the key of details that change no answer, and so are left out of the version
VERSION_LENGTH = 12  # hexadecimal digits of the hash


@dataclass(frozen=True)
class StoredModel:
    """What a model folder holds."""

    model: str  # the model's name
    details: dict[str, Any]  # the rest of the manifest
    arrays: dict[str, np.ndarray]

    @cached_property
    def weights(self) -> bytes:
        return safetensors.numpy.save({name: np.asarray(a, order="C") for name, a in self.arrays.items()})

    @cached_property
    def version(self) -> str:
        details = {key: value for key, value in self.details.items() if key != REMARKS}
        return digest(self.model, details, self.weights)[:VERSION_LENGTH]


def read_versioned(file: Location, newest: int) -> dict[str, Any]:
    """Read a JSON file that mgce-ray wrote, unless its `format_version` is above `newest`."""
    try:
        content = json.loads(file.read_bytes())
        version = int(content["format_version"])
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise UserError(f"{file}: this file is damaged or is not mgce-ray's. Check the path.") from error
    if version > newest:
        raise UserError(f"{file}: format {version} is newer than this release reads ({newest}). Upgrade mgce-ray.")
    return content


def model_destination(path: PathLike) -> Location:
    """Check, before a fit, that writing a model to `path` would replace nothing but a model."""
    folder = locate(path)
    # A first save that died before its manifest leaves only weights.
    if folder.is_folder() and all(_is_weights(file) for file in folder.children()):
        return folder
    output_folder(folder, MANIFEST, "model")
    if (folder / MANIFEST).is_file():
        read_versioned(folder / MANIFEST, FORMAT_VERSION)
    return folder


def write_model(stored: StoredModel, path: PathLike) -> None:
    """The manifest names its weights and is written last, so an interrupted save leaves the old model whole."""
    folder = model_destination(path)
    weights = folder / f"weights-{stored.version}.safetensors"
    weights.write(stored.weights)
    manifest = {"format_version": FORMAT_VERSION, "model": stored.model, "version": stored.version}
    (folder / MANIFEST).write(json.dumps(manifest | stored.details, indent=1, allow_nan=False))
    for file in folder.children():
        if _is_weights(file) and file != weights:
            file.delete()


def find_model(path: PathLike) -> Location:
    """A model folder, or the one inside a run folder."""
    folder = locate(path)
    for candidate in (folder, folder / "model") if folder.is_folder() else ():
        if (candidate / MANIFEST).is_file():
            return candidate
    raise UserError(f"{folder}: there is no model here. Give a folder that `fit` or `run` wrote one to.")


def read_model(path: PathLike) -> StoredModel:
    folder = find_model(path)
    details = read_versioned(folder / MANIFEST, FORMAT_VERSION)
    damaged = UserError(f"{folder}: the weights do not match the manifest. Restore the folder or fit again.")
    try:
        del details["format_version"]
        model, version = details.pop("model"), details.pop("version")
        arrays = safetensors.numpy.load((folder / f"weights-{version}.safetensors").read_bytes())
    except (KeyError, safetensors.SafetensorError) as error:
        raise damaged from error
    stored = StoredModel(model, details, arrays)
    if stored.version != version:
        raise damaged
    return stored


def _is_weights(file: Location) -> bool:
    return file.name.startswith("weights-") and file.name.endswith(".safetensors")
