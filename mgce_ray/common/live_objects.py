"""Games, policies and parameters that a study holds as Python objects.

In the study each is replaced by a reference, `live-object:NAME_HASH`. The hash covers its code and data, so a changed
object is a changed study. The object itself travels to the actors as a pickle.
"""

import copy
import io
import os
import re
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import cloudpickle

from mgce_ray.common.errors import UserError
from mgce_ray.common.hashing import digest
from mgce_ray.common.log import log
from mgce_ray.common.object_hashes import UnhashableError, fingerprint, is_cached_function, saved_script
from mgce_ray.common.opened_files import is_library

PREFIX = "live-object:"
# An object is known for as long as a study holds it.
_known: "weakref.WeakValueDictionary[str, LiveObject]" = weakref.WeakValueDictionary()


class LiveObject:
    """An object that is known by `reference` in this process, and in any that it is pickled to."""

    def __init__(self, reference: str, read_pickle: Callable[[], bytes]) -> None:
        self.reference, self._read_pickle, self._pickle = reference, read_pickle, b""

    @classmethod
    def of(cls, value: Any, identified_by: Any = None, is_game: bool = False, imports: bool = False) -> "LiveObject":
        """Stand for `value`.

        Args:
            value: any object that can be pickled.
            identified_by: what its hash is taken of, by default the value itself.
            is_game: whether it needs the games that are registered with Gymnasium, to make one by its id.
            imports: whether the actors import the user's modules that it refers to, in place of getting their content.
        """
        name = re.sub(r"\W", "", getattr(value, "__name__", None) or type(value).__name__)
        by_value = {"__main__"} if imports else _users_modules()
        subject = value if identified_by is None else identified_by, _users_games(by_value) if is_game else None
        while True:
            try:
                content = fingerprint(subject, by_value)
                break
            except UnhashableError as error:
                if error.module in (None, "__main__"):
                    raise _unpicklable(error.__cause__) from error
                by_value = by_value - {error.module}
                log.warning(
                    "%s cannot be pickled, so the actors import it, and miss changes made in memory.", error.module
                )
        live = cls.known_as(f"{PREFIX}{name}_{content[:16]}", bytes)
        live._read_pickle, vars(live)["value"] = lambda: _pickled(value, by_value, is_game), value
        return live

    @classmethod
    def known_as(cls, reference: str, read_pickle: Callable[[], bytes]) -> "LiveObject":
        """The object with this `reference`. If it is not known yet, it will be loaded from `read_pickle()`."""
        return _known.setdefault(reference, cls(reference, read_pickle))

    def freeze(self) -> bytes:
        """Its pickle, which is made only once. So later changes to the object do not reach the actors."""
        self._pickle = self._pickle or self._read_pickle()
        return self._pickle

    @cached_property
    def value(self) -> Any:
        import gymnasium

        value, registered_games = cloudpickle.loads(self.freeze())
        for name, spec in registered_games.items():
            with suppress(ImportError):  # this machine may lack a library that the study does not use
                gymnasium.registry[name] = cloudpickle.loads(spec)
        return value

    def __reduce__(self) -> tuple[object, ...]:
        return _arrived, (self.reference, self.freeze())


def _arrived(reference: str, pickle: bytes) -> LiveObject:
    return LiveObject.known_as(reference, lambda: pickle)


def is_live(value: object) -> bool:
    """Whether `value` is a reference to a live object."""
    return isinstance(value, str) and value.startswith(PREFIX)


def known_objects() -> list[LiveObject]:
    return list(_known.values())


def live_value(reference: str) -> Any:
    """The object that `reference` stands for."""
    if reference not in _known:
        raise UserError(f"{reference} was a Python object in a dict. Give that dict, or its run folder.")
    return _known[reference].value


def with_live_values(value: Any) -> Any:
    """A deep copy of the parameter `value`, with each reference replaced by its object."""
    if isinstance(value, dict):
        return {key: with_live_values(part) for key, part in value.items()}
    if isinstance(value, list):
        return [with_live_values(part) for part in value]
    return copy.deepcopy(live_value(value) if is_live(value) else value)


class SavedSb3Model:
    """A Stable-Baselines3 `model` as the files that it saves, so that it plays exactly as its checkpoint would."""

    def __init__(self, model: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model.zip"))
            if statistics := model.get_vec_normalize_env():
                statistics.save(Path(folder, "model_vecnormalize.pkl"))
            self._files = {file.name: file.read_bytes() for file in Path(folder).iterdir()}

    @contextmanager
    def checkpoint(self) -> Iterator[Path]:
        """Yields the path of its zip file."""
        with tempfile.TemporaryDirectory() as folder:
            for name, content in self._files.items():
                Path(folder, name).write_bytes(content)
            yield Path(folder, "model.zip")


def frozen_policy(policy: Any) -> Any:
    """`policy`, or for a network a copy, so that playing it changes nothing in its training."""
    if hasattr(policy, "get_vec_normalize_env"):
        return SavedSb3Model(policy)
    torch = sys.modules.get("torch")
    if not (torch and isinstance(policy, torch.nn.Module)):
        return policy
    # A layer may keep a tensor that it computed, which torch refuses to copy along with its gradients' history.
    held = [value for layer in policy.modules() for value in vars(layer).values() if isinstance(value, torch.Tensor)]
    return copy.deepcopy(policy, {id(tensor): tensor.detach().clone() for tensor in held if not tensor.is_leaf}).cpu()


def live_policy(policy: Any) -> LiveObject:
    """Stand for `policy` as it is now."""
    frozen = frozen_policy(policy)
    if not isinstance(frozen, SavedSb3Model):
        for layer in frozen.modules() if frozen is not policy else ():
            layer.training = False  # it plays in that mode either way
        return LiveObject.of(frozen)
    # Its files hold the time of saving, so it is identified by what decides its actions.
    statistics = policy.get_vec_normalize_env()
    scaling = [getattr(statistics, name, None) for name in ("norm_obs", "obs_rms", "clip_obs", "epsilon")]
    design = type(policy.policy), policy.policy_kwargs, str(policy.observation_space), str(policy.action_space)
    return LiveObject.of(frozen, (design, dict(policy.policy.state_dict()), scaling))


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, by_value: set[str]) -> None:
        super().__init__(file)
        self._by_value = by_value

    def reducer_override(self, obj: Any) -> Any:
        if is_cached_function(obj) and obj.__module__ in self._by_value:
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        if (torch := sys.modules.get("torch")) and isinstance(obj, torch.jit.ScriptModule):
            return torch.jit.load, (io.BytesIO(saved_script(obj)),)
        reduced = super().reducer_override(obj)
        if not (isinstance(obj, type) and isinstance(reduced, tuple)):
            return reduced
        # Pickles with the same tracking id share one class. The id becomes a hash of the class, since with its own a
        # class that is loaded in the process that pickled it would overwrite the original.
        arguments = (
            digest(obj.__qualname__, fingerprint(obj, self._by_value)) if _is_tracking_id(part) else part
            for part in reduced[1]
        )
        return reduced[0], tuple(arguments), *reduced[2:]


def _is_tracking_id(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[0-9a-f]{32}", value))


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**options)(function)


def _users_games(by_value: set[str]) -> list[Any]:
    """The games registered with Gymnasium whose code is in the modules `by_value`."""
    specs = getattr(sys.modules.get("gymnasium"), "registry", {}).values()
    return [spec for spec in specs if getattr(spec.entry_point, "__module__", None) in by_value]


def _users_modules() -> set[str]:
    """These travel by value, since what is in memory may differ from their files."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {"__main__"} | {name for name, file in files.items() if isinstance(file, str) and _is_users_source(file)}


@cache
def _is_users_source(file: str) -> bool:
    return os.path.isabs(file) and file.endswith(".py") and not is_library(Path(file))


def _pickled(value: Any, by_value: set[str], is_game: bool) -> bytes:
    import gymnasium

    names = by_value - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if getattr(sys.modules.get(name), "__name__", None) == name]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        registered_games = {}
        for name, spec in gymnasium.registry.items() if is_game else ():
            with suppress(Exception):
                registered_games[name] = _dumps(spec, by_value)
        return _dumps((value, registered_games), by_value)
    except Exception as error:
        raise _unpicklable(error) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _dumps(value: Any, by_value: set[str]) -> bytes:
    _Pickler(file := io.BytesIO(), by_value).dump(value)
    return file.getvalue()


def _unpicklable(error: BaseException | None) -> UserError:
    return UserError(
        f"it cannot be sent to the actors ({type(error).__name__}: {error}). Create locks, files and connections "
        "inside the function that uses them. Or name it as `module:name`, or save a network and name its file."
    )
