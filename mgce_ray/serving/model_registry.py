"""The models being served. Each follows its folder, and a version that does not work never takes over."""

import logging
import pickle
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray
from ray.experimental import internal_kv
from ray.serve import metrics

from mgce_ray.battles.analysis.predictions import outcomes
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.hashing import digest
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import MANIFEST, find_model
from mgce_ray.fitting.model_kinds import from_stored, load_model

LOOK_SECONDS, RETRY_SECONDS = 1.0, 5.0
KEPT_VERSIONS = 3  # so that a loop which pinned one outlives a swap or two
log = logging.getLogger("ray.serve")


class RefusalError(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail


@dataclass
class Entry:
    path: str
    versions: list[Model] = field(default_factory=list)  # newest first
    manifest: bytes = b""
    refused_at: float | None = None

    @property
    def key(self) -> str:
        return f"mgce-ray/{digest(ray.get_runtime_context().get_job_id(), self.path)}"


class ModelRegistry:
    """Accepted versions are also kept in Ray's own store, so that a new replica serves what the others do."""

    def __init__(self, paths: dict[str, str]) -> None:
        self.entries, self._lock = {name: Entry(path) for name, path in paths.items()}, threading.Lock()
        self._swaps = metrics.Counter("mgce_model_swaps", "Models loaded or refused.", ("model", "outcome"))  # type: ignore[arg-type]
        for name, entry in self.entries.items():
            with suppress(Exception):  # another release may have left them
                kept = pickle.loads(internal_kv._internal_kv_get(entry.key))
                entry.versions = [_tried(from_stored(stored)) for stored in kept]
            self.refresh(name)
            entry.versions = entry.versions or [_tried(load_model(entry.path))]
        threading.Thread(target=self._follow, daemon=True).start()

    def find(self, name: str, kind: type[Model], version: str | None) -> Model:
        entry = self.entries.get(name)
        if entry is None or not isinstance(entry.versions[0], kind):
            fitting = [name for name, entry in self.entries.items() if isinstance(entry.versions[0], kind)]
            remedy = suggest(name[:100], fitting) if fitting else "See /v1/models."
            raise RefusalError(404, f"model: no model {name!r:.100} answers this route. {remedy}")
        for model in entry.versions:
            if version in (None, model.version):
                return model
        raise RefusalError(409, f"version: {version!r:.40} is not served. The newest is {entry.versions[0].version}.")

    def refresh(self, name: str) -> None:
        entry = self.entries[name]
        with self._lock:
            try:
                manifest = (find_model(entry.path) / MANIFEST).read_bytes()
                # A refused one is tried again, since its files may still have been on their way.
                if manifest == entry.manifest and time.monotonic() < (entry.refused_at or np.inf) + RETRY_SECONDS:
                    return
                entry.manifest, model = manifest, _tried(load_model(entry.path))
                if entry.versions and isinstance(model, BattleModel) != isinstance(entry.versions[0], BattleModel):
                    raise UserError("it is another kind of model.")
            except Exception as error:
                if entry.refused_at is None:
                    log.error("The new model %r is refused, and the old one stays: %s", name, error)
                    self._swaps.inc(tags={"model": name, "outcome": "refused"})
                entry.refused_at = time.monotonic()
                return
            older = [other for other in entry.versions if other.version != model.version]
            entry.versions, entry.refused_at = [model, *older][:KEPT_VERSIONS], None
            internal_kv._internal_kv_put(entry.key, pickle.dumps([model.to_stored() for model in entry.versions]))
            self._swaps.inc(tags={"model": name, "outcome": "loaded"})

    def _follow(self) -> None:
        while True:
            time.sleep(LOOK_SECONDS)
            for name in self.entries:
                self.refresh(name)


def _tried(model: Any) -> Model:
    """Answering once shows that it works, and fills what it caches before a request has to wait for that."""
    sample = outcomes(model, model.examples[:8])["p_a"] if isinstance(model, BattleModel) else model.base_scores
    if isinstance(model, MgceGp):
        sample = np.append(model.reading.variance, [model.profile()["theta"].sum(), model.predict()["score"].sum()])
    if not (np.isfinite(sample).all() and model.version):
        raise UserError("its answers are not numbers.")
    return model
