"""A study as its YAML file declares it."""

import math
import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from mgce_ray.common.errors import suggest
from mgce_ray.common.live_objects import PREFIX, is_live
from mgce_ray.common.user_code import REFERENCE
from mgce_ray.core import parameter_sampling
from mgce_ray.core.attribute_paths import by_path
from mgce_ray.core.embedding_spec import EmbeddingSpec
from mgce_ray.core.resources import Resources
from mgce_ray.core.spec_base import Spec
from mgce_ray.core.training_spec import TrainingSpec
from mgce_ray.tables.score_tables import BASE

SCORES = ("speed", "success", "return", "steps")
ALWAYS_STORED = ("return", "steps", "success")  # columns that every episode has
REDUCTIONS = ("sum", "max", "min", "mean", "last")
MAX_EPISODES = 10**9
NO_STATISTICS = "none"
SB3_SUCCESS = "is_success"
_INFO_SCORE = re.compile(rf"info\.(?P<bare>.+)|(?P<reduction>{'|'.join(REDUCTIONS)})\s*\(\s*info\.(?P<key>.+?)\s*\)")


def _name(text: str) -> str:
    if not text or text != text.strip():
        raise ValueError("a name cannot be empty, or start or end with a space.")
    return text


def _score(text: str) -> str:
    if text not in SCORES and not _INFO_SCORE.fullmatch(text):
        forms = [*SCORES, *(f"{reduction}(info.KEY)" for reduction in REDUCTIONS)]
        raise ValueError(f"{text!r} is not a score. {suggest(text, forms)}")
    return text


def _factor(value: Any) -> Any:
    kind = parameter_sampling.kind_of(value)
    for option in value[kind] if kind else [value]:
        if isinstance(option, bool) or not isinstance(option, int | float) or not math.isfinite(option):
            raise ValueError(f"a scale is a number or a draw of numbers, not {option!r:.40}.")
    return value


def _reference(text: str) -> str:
    if not REFERENCE.fullmatch(text):
        raise ValueError(f"{text!r:.80} is not module:Class, such as gymnasium.wrappers:ClipAction.")
    return text


Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[
    list[Name], BeforeValidator(lambda value: re.split(r"\s*,\s+", value) if isinstance(value, str) else value)
]
Drawable = Annotated[Any, AfterValidator(parameter_sampling.validate)]
Score = Annotated[str, AfterValidator(_score)]


class Perturbations(Spec):
    """What can go wrong for the strategy's agents, in any game."""

    observation_noise: float = Field(0, ge=0)
    action_noise: float = Field(0, ge=0, le=1)
    action_delay: int = Field(0, ge=0, le=1000)
    disabled: str | None = None


class Checkpoint(Spec):
    """Which strategy's training run, and which step of that, an entrant of a resolved study is."""

    strategy: str
    run: str = ""
    step: int | None = None


class StrategySpec(Spec):
    """Who plays: one policy, one per game, one per group of agents, or one per training run."""

    policy: str | dict[str, str] | None = None
    runs: str | list[str | dict[str, str]] | dict[str | int, str | dict[str, str]] | None = None
    checkpoint: SkipJsonSchema[Checkpoint | None] = None
    agents: dict[str, str] | None = None
    learn: TrainingSpec | None = None
    sample: bool = False
    actions: Literal["discrete", "continuous"] | None = None
    rescale: bool = False
    statistics: str | None = None
    frame_stack: int | None = Field(None, ge=1, le=1000)
    network: str | None = None  # module:Class, for a file that holds only weights
    arguments: dict[str, Any] = Field(default_factory=dict)  # of that class
    weights: str | None = None  # which entry of the file holds them
    depends: Names = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        return {"policy": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _names_a_policy(self) -> Self:
        # A resolved study has the paths of what `learn` writes as the policy.
        given = sum(map(bool, (self.policy or self.learn, self.agents, self.runs)))
        if given != 1 or (self.learn and isinstance(self.policy, str)):
            raise ValueError("give one of `policy`, `runs`, `agents` and `learn`.")
        return self


class Success(Spec):
    """The info key in which a game reports success, and whether any step counts or only the last."""

    key: Name = SB3_SUCCESS
    when: Literal["any", "end"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"key": value}


class InfoScore(NamedTuple):
    key: str
    reduction: str | None  # None for a bare `info.KEY`


def info_score_of(measure: str) -> InfoScore | None:
    found = _INFO_SCORE.fullmatch(measure)
    return found and InfoScore(found["bare"] or found["key"], found["reduction"])


class Wrapper(Spec):
    """A class or function that goes around the game, written as `module:Class` or `{module:Class: arguments}`."""

    name: Annotated[str, AfterValidator(_reference)]
    arguments: dict[str, Drawable] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1 and "name" not in value:
            [(name, arguments)] = value.items()
            return {"name": name, "arguments": arguments or {}}
        return {"name": value} if isinstance(value, str) else value

    @property
    def label(self) -> str:
        """Its class's name."""
        if is_live(self.name):
            return self.name.removeprefix(PREFIX).rpartition("_")[0]
        return re.split("[.:]", self.name)[-1]


class Setting(Spec):
    """The fields of a scenario that a shift may override."""

    params: dict[str, Drawable] = Field(default_factory=dict)
    perturb: dict[str, Drawable] = Field(default_factory=dict)
    wrappers: Annotated[
        list[Wrapper], BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)
    ] = Field(default_factory=list)
    # By the path of an attribute of the unwrapped game.
    set: Annotated[dict[str, Drawable], AfterValidator(by_path)] = Field(default_factory=dict)
    scale: Annotated[dict[str, Annotated[Drawable, AfterValidator(_factor)]], AfterValidator(by_path)] = Field(
        default_factory=dict
    )
    controls: Names | None = Field(None, min_length=1)
    others: StrategySpec | None = None
    horizon: int | None = Field(None, ge=1)
    description: str | None = None
    image: str | None = None

    @model_validator(mode="after")
    def _others_do_not_learn(self) -> Self:
        if self.others and (self.others.learn or self.others.runs):
            raise ValueError("others: only strategies learn, or have runs. Name a policy.")
        return self

    @property
    def drawable(self) -> dict[str, dict[str, Any]]:
        """All that may hold draws, by its key. A wrapper's is `wrappers.Class`, and `wrappers.Class#2` if repeated."""
        groups = {"params": self.params, "perturb": self.perturb, "set": self.set, "scale": self.scale}
        for number, wrapper in enumerate(self.wrappers):
            earlier = sum(other.label == wrapper.label for other in self.wrappers[:number])
            groups[f"wrappers.{wrapper.label}" + f"#{earlier + 1}" * bool(earlier)] = wrapper.arguments
        return groups

    @property
    def given_to_game(self) -> list[Any]:
        """The values that reach the user's code, any of which may name a file."""
        return [self.params, self.set, *(wrapper.arguments for wrapper in self.wrappers)]

    @property
    def changes_to_game(self) -> list[str]:
        """Those of its keys that need the game as a Python object."""
        return [key for key in ("wrappers", "set", "scale") if getattr(self, key)]


class ScenarioSpec(Setting):
    game: Name
    capabilities: Names = Field(default_factory=list)
    variants: int = Field(1, ge=1)
    score: Score = "return"
    metrics: Annotated[
        list[Score],
        BeforeValidator(lambda value: re.split(r"\s*,\s*", value) if isinstance(value, str) else value),
        AfterValidator(lambda names: list(dict.fromkeys(names))),
    ] = Field(default_factory=list)
    success: Success = Success()
    masks: bool = True
    keep_wrappers: bool | Names | None = None
    rebuild: bool = False
    deterministic: bool = False
    batch: int | None = Field(None, ge=1, le=100_000)  # episodes played together; by default as measured
    depends: Names = Field(default_factory=list)
    bounds: tuple[float, float] | None = None
    lower_is_better: bool = False

    @model_validator(mode="after")
    def _bounds_ascend(self) -> Self:
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise ValueError("bounds must be [low, high]. To flip the direction, set lower_is_better.")
        return self

    @property
    def info_score(self) -> InfoScore | None:
        return info_score_of(self.score)

    @property
    def measures(self) -> list[str]:
        """The score, and then the other metrics."""
        return list(dict.fromkeys([self.score, *self.metrics]))

    @property
    def columns(self) -> list[str]:
        """The measures that are stored in columns of their own."""
        return [name for name in self.measures if name not in ALWAYS_STORED]

    @property
    def info_scores(self) -> dict[str, InfoScore]:
        """The measures that are read from the info."""
        return {name: score for name in self.measures if (score := info_score_of(name))}

    @property
    def info_keys(self) -> list[str]:
        """Those to follow in play, starting with that of success."""
        return list(dict.fromkeys([self.success.key, *(score.key for score in self.info_scores.values())]))

    def key_of(self, measure: str) -> str | None:
        """The info key without which a `measure` has no value."""
        if score := info_score_of(measure):
            return score.key
        return self.success.key if measure in ("success", "speed") else None

    def place_of(self, measure: str) -> str:
        """The key under which a `measure` is declared."""
        return "score" if measure == self.score else "metrics"


class ShiftSpec(Setting):
    game: Name | None = None
    only: Names | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.model_dump(exclude_defaults=True, exclude={"only", "description", "image"}):
            raise ValueError(
                "this shift changes nothing. Give it params, perturb, set, scale, wrappers, others or horizon."
            )
        if any(parameter_sampling.kind_of(v) == "grid" for group in self.drawable.values() for v in group.values()):
            raise ValueError("a shift cannot add variants, so it cannot use grid. Declare one shift per value.")
        return self


class Study(Spec):
    seed: int = 0
    episodes: int = Field(200, ge=1, le=MAX_EPISODES)
    step_timeout: float = Field(30, gt=0)
    start_timeout: float = Field(300, gt=0)
    allowed_failures: float = Field(0, ge=0, lt=1)  # a share of each cell's episodes
    untracked: Names = Field(default_factory=list)  # patterns of files that play opens, but that decide nothing
    root: str = "."
    resources: Resources = Resources()
    embed: EmbeddingSpec = EmbeddingSpec()
    scenarios: dict[Name, ScenarioSpec] = Field(min_length=1)
    strategies: dict[Name, StrategySpec] = Field(min_length=1)
    shifts: dict[Name, ShiftSpec] = Field(default_factory=dict)
    # The Python objects that it refers to. Holding them keeps them known, here and wherever the study is sent.
    live_objects: SkipJsonSchema[tuple[Any, ...]] = Field((), exclude=True, max_length=0)

    @model_validator(mode="after")
    def _shifts_fit(self) -> Self:
        if BASE in self.shifts:
            raise ValueError(f"shifts.{BASE}: that is the unshifted environment's name. Rename the shift.")
        for name, shift in self.shifts.items():
            for scenario in shift.only or []:
                if scenario not in self.scenarios:
                    remedy = suggest(scenario, self.scenarios)
                    raise ValueError(f"shifts.{name}.only: there is no scenario {scenario!r}. {remedy}")
        return self


_SPECS = (Study, ScenarioSpec, StrategySpec, ShiftSpec, Success, Wrapper, TrainingSpec, EmbeddingSpec)
KEYS = [key for spec in _SPECS for key in spec.model_fields]
