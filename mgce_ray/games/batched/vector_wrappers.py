"""Setting aside what serves training in a batched simulator: its wrappers, those of its slots, and its options."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import gymnasium

from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.games.training_wrappers import (
    NEUTRAL_ATTRIBUTES,
    TrainingSetup,
    WrapperFindings,
    for_evaluation,
    has_saved_statistics,
    layers,
    reads_the_game,
    unchanged,
)

Keep = bool | list[str] | None


def vector_layers(env: Any) -> Iterator[Any]:
    """`env` and the batched environments that it wraps, outermost first."""
    while env is not None:
        yield env
        attributes = getattr(env, "__dict__", {})
        env = attributes.get("venv", attributes.get("env"))


class Evaluation:
    """Makes one simulator fit for evaluation, part by part, and collects what it found.

    Args:
        keep: the scenario's `keep_wrappers`.
        setup: the strategy's own wrappers and statistics.
    """

    def __init__(self, keep: Keep, setup: TrainingSetup) -> None:
        self._keep, self._setup = keep, setup
        self._present: dict[str, None] = {}  # the names that `keep` may hold
        self._found: list[WrapperFindings] = []

    def findings(self) -> WrapperFindings:
        """What the parts held. Raises `UserError` if `keep` or the strategy names a wrapper that none of them has."""
        for name in self._keep if isinstance(self._keep, list) else ():
            if name not in self._present:
                raise UserError(f"keep_wrappers: the game has no wrapper {name!r}. {suggest(name, self._present)}")
        if missing := [kind.__name__ for kind, _ in self._setup.wrappers if kind.__name__ not in self._present]:
            raise UserError(
                f"its checkpoint needs {missing[0]}, which cannot be added to a batched simulator. Wrap each of the "
                "factory's environments in it, or name the game as gymnasium:ID."
            )
        return WrapperFindings(
            tuple(dict.fromkeys(name for found in self._found for name in found.set_aside)),
            any(found.normalises for found in self._found),
            any(found.lacks_statistics for found in self._found),
        )

    def options(self, library: str, given: Mapping[str, Any], names: Iterable[str]) -> dict[str, bool]:
        """The changes that turn off those of a `library`'s training options, the `names`, that are `given` as on."""
        changes = {name: False for name in names if given.get(name) and not self._keeps(name)}
        self._set_aside(*(f"{library}'s {name}" for name in changes))
        return changes

    def wrappers(self, env: Any) -> None:
        """Change the wrappers around the whole batch `env`, in place."""
        for layer in reversed(list(vector_layers(env))[:-1]):
            name, kinds = type(layer).__name__, {kind.__name__ for kind in type(layer).__mro__}
            if not self._keeps(name) and (attributes := self._neutral(layer, kinds)):
                vars(layer).update(attributes)
                self._set_aside(f"{name}'s norm_reward" if "VecNormalize" in kinds else name)
            if "VecNormalize" in kinds:
                self._freeze(layer, "training", "normalize_obs", layer.norm_obs and layer.venv.observation_space)
            elif "obs_rms" in vars(layer):
                self._freeze(layer, "update_running_mean", "observations", layer.env.single_observation_space)

    def slots(self, envs: Iterable[Any]) -> None:
        """Change the wrappers of each slot's own environment, in place."""
        setup = TrainingSetup([], self._setup.statistics, self._setup.load_normaliser)
        for env in envs:
            kept = [name for layer in list(layers(env))[:-1] if self._keeps(name := type(layer).__name__)]
            self._found.append(for_evaluation(env, kept if isinstance(self._keep, list) else self._keep, setup)[1])

    def remote_slots(self, ask: Callable[..., Any], is_wrapped_in: Callable[[type], bool]) -> None:
        """Refuse training wrappers in other processes, where they cannot be changed.

        Args:
            ask: calls a method of each slot's environment, by name.
            is_wrapped_in: whether they have a wrapper of this class.
        """

        def has(attribute: str) -> bool:
            return any(ask("has_wrapper_attr", attribute))

        names = dict.fromkeys(name for text in ask("__str__") for name in re.findall(r"<(\w+)", text))
        unkept = [name for name in names if not self._keeps(name)]
        found = [name for name in unkept if name in NEUTRAL_ATTRIBUTES and name != "AtariPreprocessing"]
        if "AtariPreprocessing" in unkept and any(ask("get_wrapper_attr", "terminal_on_life_loss")):
            found.append("AtariPreprocessing's terminal_on_life_loss")
        if self._keep is not True and is_wrapped_in(gymnasium.RewardWrapper):
            found.append("a RewardWrapper")
        if has("obs_rms"):
            found.append("observation statistics")
        if found:
            raise UserError(
                f"game: its environments run in other processes, where {listing(found)} cannot be set aside for "
                "evaluation. Return a SyncVectorEnv or a DummyVecEnv; the workers already use every core."
            )

    def _keeps(self, name: str) -> bool:
        self._present[name] = None
        return name in self._keep if isinstance(self._keep, list) else bool(self._keep)

    def _set_aside(self, *names: str) -> None:
        self._found.append(WrapperFindings(names))

    def _neutral(self, layer: Any, kinds: set[str]) -> dict[str, Any]:
        """The attributes with which `layer`, whose classes are `kinds`, leaves rewards as they are."""
        if "VecNormalize" in kinds:
            return {"norm_reward": False} if layer.norm_reward else {}
        if "NormalizeReward" in kinds:
            return {"step": layer.env.step}
        if "VectorRewardWrapper" not in kinds:
            return {}
        # VectorizeTransformReward holds a single game's wrapper.
        single = vars(layer).get("wrapper") or SimpleNamespace(**vars(layer) | {"reward": layer.rewards})
        if self._keep is None and reads_the_game(single):
            name = type(layer).__name__
            raise UserError(
                f"keep_wrappers: {name} computes rewards from the game's state, so it could be the task or shaping. "
                f"Write `keep_wrappers: [{name}]` to score its reward, or `keep_wrappers: false` for the game's."
            )
        return {"rewards": unchanged}

    def _freeze(self, layer: Any, switch: str, method: str, space: Any) -> None:
        """Turn off a normaliser's `switch`. If it normalises observations of a `space`, it does so in `method`."""
        was_running, setup = getattr(layer, switch, True), self._setup
        setattr(layer, switch, False)
        if space is False:
            return
        statistics = layer.obs_rms.values() if isinstance(layer.obs_rms, dict) else [layer.obs_rms]
        is_saved = all(has_saved_statistics(SimpleNamespace(obs_rms=part)) for part in statistics)
        if setup.statistics:
            vars(layer)[method] = setup.load_normaliser(space) if setup.load_normaliser else unchanged
        names = (f"{type(layer).__name__}'s running statistics",) if was_running else ()
        self._found.append(WrapperFindings(names, True, not (setup.statistics or is_saved)))
