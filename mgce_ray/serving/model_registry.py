"""The models being served. Each follows its folder, and a version that does not work never takes over."""

import logging
import pickle
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import ray
from ray.serve import metrics

from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.hashing import digest
from mgce_ray.distributed.ray_internals import store_get, store_put
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import MANIFEST, find_model
from mgce_ray.fitting.model_kinds import MODEL_KINDS, from_stored, kind_of, load_model

POLL_SECONDS = 1.0  # between looks at each folder's manifest
RETRY_SECONDS = 5.0  # before a refused folder is loaded again, even if its manifest is unchanged
KEPT_VERSIONS = 3  # so that a loop which pinned one outlives a swap or two
log = logging.getLogger("ray.serve")


class RefusalError(Exception):
    """A request is refused with this HTTP status."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail


@dataclass
class ServedFolder:
    path: str
    kind: str = ""  # that of its first model; later ones must have the same
    versions: list[Model] = field(default_factory=list)  # newest first
    manifest: bytes = b""  # as it was last read
    refused_at: float | None = None  # when the folder's present content was last refused

    @property
    def store_key(self) -> str:
        return f"mgce-ray/{digest(ray.get_runtime_context().get_job_id(), self.path)}"

    def accept(self, versions: list[Model]) -> None:
        self.kind = kind_of(versions[0])
        self.versions = versions


class ModelRegistry:
    """Accepted versions are also kept in Ray's key-value store, so that a new replica serves what the others do."""

    def __init__(self, paths: dict[str, str]) -> None:
        self.folders = {name: ServedFolder(path) for name, path in paths.items()}
        self._lock = threading.Lock()
        self._swaps = metrics.Counter("mgce_model_swaps", "Models loaded or refused.", ("model", "outcome"))  # type: ignore[arg-type]
        for name, folder in self.folders.items():
            with suppress(Exception):  # another release may have left them
                if shared := store_get(folder.store_key):
                    folder.accept([_checked(from_stored(stored)) for stored in pickle.loads(shared)])
            self.refresh(name)
            if not folder.versions:  # with no older version to serve, the reason for the refusal must stop the replica
                folder.accept([_checked(load_model(folder.path))])

    def find(self, name: str, kind: str, version: str | None) -> Model:
        """The model `name` in this version, or by default in its newest."""
        folder = self.folders.get(name)
        if folder is None or folder.kind != kind:
            candidates = [other for other in self.folders if self.folders[other].kind == kind]
            remedy = suggest(name[:100], candidates) if candidates else "See /v1/models."
            raise RefusalError(404, f"model: no model {name!r:.100} answers this route. {remedy}")
        for model in folder.versions:
            if version in (None, model.version):
                return model
        raise RefusalError(409, f"version: {version!r:.40} is not served. The newest is {folder.versions[0].version}.")

    def refresh(self, name: str) -> None:
        """Load the model in the folder, if it has changed."""
        folder = self.folders[name]
        with self._lock:
            try:
                manifest = (find_model(folder.path) / MANIFEST).read_bytes()
                retry_due = folder.refused_at is not None and time.monotonic() >= folder.refused_at + RETRY_SECONDS
                if manifest == folder.manifest and not retry_due:
                    return
                model = _checked(load_model(folder.path))
                folder.manifest = manifest
                if folder.versions and kind_of(model) != folder.kind:
                    raise UserError("it is another kind of model.")
            except Exception as error:
                if folder.refused_at is None:
                    log.error("The new model %r is refused, and the old one stays: %s", name, error)
                    self._swaps.inc(tags={"model": name, "outcome": "refused"})
                folder.refused_at = time.monotonic()
                return
            older = [other for other in folder.versions if other.version != model.version]
            folder.accept([model, *older][:KEPT_VERSIONS])
            folder.refused_at = None
            if not store_put(folder.store_key, pickle.dumps([kept.to_stored() for kept in folder.versions])):
                log.error("This Ray has no key-value store, so a new replica will have only the newest %r.", name)
            self._swaps.inc(tags={"model": name, "outcome": "loaded"})

    def follow_folders(self) -> None:
        """From now on, refresh every model in the background."""

        def poll() -> None:
            while True:
                time.sleep(POLL_SECONDS)
                for name in self.folders:
                    self.refresh(name)

        threading.Thread(target=poll, daemon=True).start()


def _checked(model: Model) -> Model:
    """Answering once shows that it works, and fills its caches before a request has to wait for that."""
    answers = MODEL_KINDS[kind_of(model)].load_http_api().self_check(model)
    if not (np.isfinite(answers).all() and model.version):
        raise UserError("its answers are not numbers.")
    return model
