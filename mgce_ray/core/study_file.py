"""Loading a study from its YAML file or a dict, and writing one."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mgce_ray.common.errors import UserError, explain_invalid, naming, suggest
from mgce_ray.common.live_objects import PREFIX, LiveObject, is_live
from mgce_ray.common.storage import Location, PathLike, locate
from mgce_ray.common.user_code import strings_in
from mgce_ray.core.battle_study import BattlesSpec, BattleStudy, PatchSpec
from mgce_ray.core.resources import Resources
from mgce_ray.core.study import KEYS, StrategySpec, Study
from mgce_ray.core.study_dict import StudyDict
from mgce_ray.core.study_yaml import dump_yaml, parse_yaml
from mgce_ray.core.training_runs import entrants, matching_checkpoints, natural_order
from mgce_ray.core.training_spec import weights_path
from mgce_ray.tables.names import composed

OBJECTS_FOLDER = "objects"  # beside a run's study.yaml
StudySource = PathLike | Mapping[str, Any]
_PACKAGE = Path(__file__).parents[1]
# The wheel carries `configs/` inside the package; a checkout has it beside the package.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_study(source: StudySource) -> Study | BattleStudy:
    """The study that `source` is or names. Its `root` is the absolute folder in which its paths resolve."""
    if not isinstance(source, Mapping):
        return _read_file(find_study(source))
    with naming(study_label(source)):
        converted = StudyDict(source)
    return _resolved(converted.content, study_label(source), os.getcwd(), converted.objects)


def load_play_study(source: StudySource) -> Study:
    """As `load_study`, but refuses a study of battles."""
    if not isinstance(study := load_study(source), Study):
        raise UserError(f"{study_label(source)}: this is a study of battles. Use `mgce run` or `mgce battle simulate`.")
    return study


def study_label(source: StudySource) -> str:
    """What messages call the study that `source` is or names."""
    return "study" if isinstance(source, Mapping) else str(locate(source))


def find_study(name: PathLike) -> Location:
    """The file at the path `name`, or else the bundled study of that name."""
    file = locate(name)
    bundled = {path.stem: path for path in sorted(CONFIGS.glob("*.yaml"))}
    if file.is_file():
        return file
    if str(file) in bundled:
        return locate(bundled[str(file)])
    raise UserError(f"{file}: this is neither a study file nor a bundled study. {suggest(file, bundled)}")


def _read_file(file: Location) -> Study | BattleStudy:
    content, pickles = parse_yaml(file), file.parent / OBJECTS_FOLDER
    objects = [
        LiveObject.known_as(reference, (pickles / pickle_name(reference)).read_bytes)
        for reference in sorted(set(filter(is_live, strings_in([content]))))
    ]
    return _resolved(content, str(file), file.parent.path if file.is_local else os.getcwd(), objects)


def pickle_name(reference: str) -> str:
    """The file in `OBJECTS_FOLDER` that holds the live object with this `reference`."""
    return re.sub(r"\W", "", reference.removeprefix(PREFIX)) + ".pkl"


def _resolved(content: Any, label: str, folder: str, objects: list[LiveObject]) -> Study | BattleStudy:
    is_of_battles = isinstance(content, dict) and "battles" in content
    try:
        study = (BattleStudy if is_of_battles else Study).model_validate(content)
    except ValidationError as error:
        keys = [*KEYS, *Resources.model_fields, "battles", *BattlesSpec.model_fields]
        if is_of_battles:
            keys += PatchSpec.model_fields
        raise UserError(f"{label}: {explain_invalid(error, keys)}") from error
    root = os.path.normpath(os.path.join(folder, study.root))
    if isinstance(study, BattleStudy):
        return study.model_copy(update={"root": root})
    strategies: dict[str, StrategySpec] = {}
    for declared, spec in study.strategies.items():
        with naming(f"{label}: strategies.{declared}"):
            has_runs = spec.runs or (spec.learn and spec.learn.seeds)
            for name, one in (entrants if has_runs else _expand_glob)(declared, spec, root):
                if spec.learn:
                    paths = {scenario.game: weights_path(name, scenario.game) for scenario in study.scenarios.values()}
                    one = one.model_copy(update={"policy": paths})
                if (name := composed(name)) in strategies:
                    raise UserError(f"two strategies would be called {name!r}. Rename one.")
                strategies[name] = one
    return study.model_copy(update={"root": root, "strategies": strategies, "live_objects": tuple(objects)})


def _expand_glob(name: str, spec: StrategySpec, root: str) -> list[tuple[str, StrategySpec]]:
    """One strategy per matching checkpoint, named by its path below the pattern's fixed folders."""
    pattern = os.path.expanduser(spec.policy) if isinstance(spec.policy, str) else ""
    fixed = re.match(r"[^*?[]*", pattern)
    if not fixed or fixed[0] == pattern or os.path.exists(os.path.join(root, pattern)):
        return [(name, spec)]
    if not (matches := sorted(matching_checkpoints(pattern, root), key=natural_order)):
        raise UserError(f"no file in {root} matches {pattern!r}. Check the pattern.")
    below = [Path(os.path.relpath(match, os.path.dirname(fixed[0]) or ".")) for match in matches]
    labels = [
        path if os.path.isdir(os.path.join(root, m)) else path.with_suffix("")
        for path, m in zip(below, matches, strict=True)
    ]
    return [
        (f"{name}/{label}", spec.model_copy(update={"policy": m})) for label, m in zip(labels, matches, strict=True)
    ]


def dump_study(study: Study | BattleStudy) -> str:
    return dump_yaml(study.model_dump(exclude_none=True))
