"""`init`: a first study for a game."""

import json

import gymnasium
import jinja2

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike, locate
from mgce_ray.core.study_schema import schema
from mgce_ray.games.catalog import BUILT_IN, game_files, library_game
from mgce_ray.policies.catalog import SCRIPTED, ZOO

SCHEMA_FILE = "study.schema.json"
VMAS_HORIZON = 100  # its games have no limit of their own; this is the one that BenchMARL gives most of them


def init(game: str = "pursuit", out: PathLike = "study.yaml") -> str:
    """Write a commented study that runs as it is, and beside it the JSON Schema for editors.

    Args:
        game: a built-in game, `gymnasium:ID`, `gymnasium-vector:ID`, `envpool:ID`, `vmas:NAME` or `module:function`.
        out: the study's file, which must not exist.

    Returns:
        The study's path.

    Example:
        >>> import mgce_ray
        >>> mgce_ray.init("gymnasium:CartPole-v1", "pole.yaml")
        'pole.yaml'
    """
    if (target := locate(out)).exists():
        raise UserError(f"{target}: it exists already. Choose another {argument('out')}.")
    game_files(game, target.parent.path)
    if (named := library_game(game)) and not named.module:
        try:
            (gymnasium.spec if named.library.package == "gymnasium" else named.library.check)(named.id)
        except gymnasium.error.Error as error:
            raise UserError(f"game: {error}") from error
    defaults = BUILT_IN[game].Params.model_fields if game in BUILT_IN else {}
    loader = jinja2.PackageLoader("mgce_ray.api", ".")
    template = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True).get_template(
        "study.yaml.j2"
    )
    study = template.render(
        game=game,
        schema=SCHEMA_FILE,
        horizon=VMAS_HORIZON if named and named.library.package == "vmas" else None,
        params={name: json.dumps(field.default) for name, field in defaults.items() if name != "stop_on_success"},
        scripted=list(SCRIPTED.get(game, ())),
        zoo=[file.parent.name for file in sorted(ZOO.glob("*/*.safetensors")) if file.stem == game][:2],
    )
    (target.parent / SCHEMA_FILE).write(json.dumps(schema(), indent=1))
    target.write(study)
    return str(target)
