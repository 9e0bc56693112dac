"""Strategies of several training runs, and runs of several checkpoints.

Each checkpoint plays as a strategy of its own, an *entrant*, with a name such as `sac/2@50000`. Tables for users name
its strategy, run and step instead.
"""

import glob
import os
import re
from collections.abc import Iterator

import pandas as pd

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import Checkpoint, StrategySpec, Study
from mgce_ray.tables.names import CONTROL, HAS_CONTROL, composed

_WILDCARD = re.compile(r"(\{run\}|\{step\}|\*\*/|\*+|\?|\[[^\]]+\])")
_COMPANIONS = (".pkl", ".data")  # statistics and external weights, which belong to a checkpoint
Policy = str | dict[str, str]


def entrants(name: str, spec: StrategySpec, root: str) -> Iterator[tuple[str, StrategySpec]]:
    """The checkpoints of the strategy `name`, whose `spec` has `runs` or learns with several seeds."""
    found: dict[tuple[str, int | None], Policy | None] = {}
    for run, step, policy in _declared(spec, root):
        if re.search(CONTROL, run := composed(run)):
            raise UserError(f"runs: the name {run!r} {HAS_CONTROL}")
        if (run, step) in found:
            raise UserError(
                f"runs: {found[run, step]} and {policy} are both run {run!r}{f' at step {step}' * (step is not None)}. "
                "Narrow the pattern, or mark what differs with {run} or {step}."
            )
        found[run, step] = policy
    for (run, step), policy in sorted(found.items(), key=lambda item: (natural_order(item[0][0]), item[0][1] or 0)):
        own = {
            "runs": None,
            "policy": policy,
            "checkpoint": Checkpoint(strategy=name, run=run, step=step),
            "statistics": spec.statistics and _filled(spec.statistics, run, step),
            "depends": [_filled(pattern, run, step) for pattern in spec.depends],
        }
        yield entrant_name(name, run, step), spec.model_copy(update=own)


def natural_order(text: str) -> str:
    """A key that sorts `seed2` before `seed10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def matching_checkpoints(pattern: str, root: str) -> list[str]:
    return [match for match in glob.glob(pattern, root_dir=root, recursive=True) if not match.endswith(_COMPANIONS)]


def entrant_name(strategy: str, run: str = "", step: int | None = None) -> str:
    return strategy + f"/{run}" * bool(run) + f"@{step}" * (step is not None)


def checkpoints(study: Study) -> pd.DataFrame:
    """By entrant: its `strategy`, `run` and `step`, and whether it `is_last` in its run."""
    return checkpoint_table({name: spec.checkpoint for name, spec in study.strategies.items()})


def checkpoint_table(known: dict[str, Checkpoint | None]) -> pd.DataFrame:
    """As `checkpoints`. A strategy that is a single policy has None."""
    rows = [(checkpoint or Checkpoint(strategy=name)).model_dump() for name, checkpoint in known.items()]
    table = pd.DataFrame(rows, list(known)).astype({"step": "Int64"})
    return table.assign(is_last=~table.duplicated(["strategy", "run"], keep="last"))  # they are in order of step


def last_entrants(study: Study) -> dict[str, list[str]]:
    """By strategy, the entrants at the last step of each of its runs."""
    return {str(name): list(rows.index) for name, rows in checkpoints(study).query("is_last").groupby("strategy")}


def by_run(table: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """The `table`, whose `strategy` names entrants, with `run` and `step` too if their `known` checkpoints have any."""
    columns = ["strategy", *["run"] * any(known["run"]), *["step"] * any(known["step"].notna())]
    if len(columns) == 1:
        return table
    own = known[columns].reindex(table["strategy"].astype("str")).set_axis(table.index)
    return pd.concat([own, table.drop(columns="strategy")], axis=1)


def _declared(spec: StrategySpec, root: str) -> Iterator[tuple[str, int | None, Policy | None]]:
    """Each checkpoint's run, step and policy."""
    if spec.learn:
        seeds = spec.learn.seeds or 1
        yield from ((str(seed), None, None) for seed in (range(seeds) if isinstance(seeds, int) else seeds))
        return
    listed = {"": spec.runs} if isinstance(spec.runs, str) else spec.runs or {}
    for label, policy in listed.items() if isinstance(listed, dict) else enumerate(listed):
        is_pattern = (
            isinstance(policy, str) and _WILDCARD.search(policy) and not os.path.exists(os.path.join(root, policy))
        )
        for run, step, match in _matches(str(policy), root) if is_pattern else [("", None, policy)]:
            yield "/".join(filter(None, [str(label), run])), step, match


def _matches(pattern: str, root: str) -> list[tuple[str, int | None, str]]:
    """A run is named by `{run}`, or else by what the other wildcards matched."""
    pattern = os.path.normpath(os.path.expanduser(pattern))
    expression = ""
    for place, part in enumerate(_WILDCARD.split(pattern)):
        if place % 2 == 0:
            expression += re.escape(part)
        elif part.startswith("{"):
            name, form = part[1:-1], r"\d+" if part == "{step}" else "[^/]+?"
            expression += f"(?P={name})" if f"<{name}>" in expression else f"(?P<{name}>{form})"
        else:
            expression += "(.*?)/?" if part == "**/" else "([^/]*?)" if part.startswith("*") else "([^/])"
    found = []
    for path in matching_checkpoints(re.sub(r"\{run\}|\{step\}", "?*", pattern), root):
        if match := re.fullmatch(expression, path):
            named = match.groupdict()
            wildcards = [text for n, text in enumerate(match.groups(), 1) if n not in match.re.groupindex.values()]
            step = int(named["step"]) if "step" in named else None
            found.append((named.get("run", "/".join(filter(None, wildcards))), step, path))
    if not found:
        raise UserError(f"runs: no file in {root} matches {pattern!r}. Check the pattern.")
    return found


def _filled(pattern: str, run: str, step: int | None) -> str:
    return pattern.replace("{run}", run).replace("{step}", str(step))
