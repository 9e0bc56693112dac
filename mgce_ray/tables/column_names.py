"""What the names of a score table's columns and rows usually mean. Every guess from a name is made here."""

import re
from collections.abc import Iterable

# What the column of scenarios, and that of strategies, may be called.
AXIS_NAMES = {
    "scenario": {
        "scenario", "game", "task", "env", "env_id", "env_name", "environment", "map", "level", "benchmark", "dataset",
    },
    "strategy": {"strategy", "algorithm", "algo", "agent", "method", "model", "policy"},
}  # fmt: skip
ANY_AXIS_NAME = AXIS_NAMES["scenario"] | AXIS_NAMES["strategy"]
# Optional columns that describe a scenario, not a cell.
TRAITS = ["game", "scale_low", "scale_high", "lower_is_better"]
# The columns that have a meaning of their own in a long table.
# Of a trial: the mean and the standard error of its starts' base scores, and their correlation with its own.
PAIRING = ["paired", "paired_stderr", "correlation"]
UNDERSTOOD = ["strategy", "scenario", "environment", "run", "step", "episodes", "stderr", *PAIRING, *TRAITS]

# Columns that number the episodes, that follow a learning curve, and that name a metric.
COUNTER = re.compile(
    r"(eval_|test_)?(episode|trial|repeat|repetition|rep|replicate|sample|match|attempt)(_?(id|no|num|number|idx|index))?"
)
PROGRESS = re.compile(
    r"(.*[_/])?(step|timesteps?|epoch|iteration|checkpoint)|(total|env|global|train|training)_steps|step_count"
)
METRIC = re.compile(r"metric(_name)?|measure|variable|statistic")
UNNAMED = re.compile(r"column_\d+|unnamed:_\d+")

# The words below have no plural s. First, those that name a statistic of the other rows or columns:
_STATISTICS = {
    **dict.fromkeys(["mean", "average", "avg", "overall"], "mean"),
    **dict.fromkeys(["total", "sum", "gesamtergebni"], "sum"),
    "median": "median",
}
_SUMMARIES = {*_STATISTICS, "geomean", "iqm", "all", "rank", "max", "min", "best", "worst"}
_SPREADS = {"std", "stdev", "stddev", "sd", "stderr", "sem", "ci", "deviation"}
# Those that only say what a summary is of, as in "Median human-normalised score".
_QUALIFIERS = {
    "score", "return", "reward", "result", "performance", "accuracy", "acc", "win", "success", "rate", "hn",
    "normalised", "normalized", "norm", "grand", "geometric", "harmonic", "weighted", "interquartile", "macro", "micro",
    "of", "over", "acros", "per", "the", *ANY_AXIS_NAME,
}  # fmt: skip
# And those that end the name of a fact about a row, as in "Model Size (B)".
_FACTS = {
    "size", "param", "parameter", "flop", "compute", "token", "frame", "timestep", "epoch", "length", "runtime", "cost",
    "price", "year", "date", "released", "version", "id", "index", "count",
}  # fmt: skip


def axis_column(axis: str, columns: Iterable[str]) -> str | None:
    """The one column that seems to name the `axis`. One with a meaning of its own, such as `game`, comes last."""
    found = [column for column in columns if column in AXIS_NAMES[axis]]
    if axis in found:
        return axis
    found = [column for column in found if column not in UNDERSTOOD] or found
    return found[0] if len(found) == 1 else None


def is_summary(name: str) -> bool:
    """Whether the name can only be a summary's, as "Grand Total" and "ppo_std" but not "Total War"."""
    words = _words(re.sub(r"(?i)human(?=.?norm)", "", name))  # but "Average Human" is a strategy
    if _SPREADS.intersection(re.findall(r"[a-z]+", name.lower())[-1:]):
        return True
    return not _SUMMARIES.isdisjoint(words) and set(words) <= _SUMMARIES | _QUALIFIERS


def named_statistic(name: str) -> str | None:
    """The statistic that a word of the name may stand for: "mean", "median" or "sum". "Mean-Field" is one word."""
    words = re.split(r"[^\w-]+|_", name.lower())
    return next((_STATISTICS[word] for word in words if word in _STATISTICS), None)


def is_fact(name: str) -> bool:
    """Whether a column describes its rows. A number in the name, as in "DQN 200M frames", shows that it does not."""
    bare = _without_brackets(name).strip().lower()
    return bare in ("#", "n", "no.", "steps") or (
        not re.search(r"\d", bare) and not _FACTS.isdisjoint(_words(name)[-1:])
    )


def _without_brackets(name: str) -> str:
    return re.sub(r"\(.*?\)|\[.*?\]", " ", name)


def _words(name: str) -> list[str]:
    return [word.removesuffix("s") for word in re.findall(r"[^\W\d_][^\W_]*", _without_brackets(name).lower())]
