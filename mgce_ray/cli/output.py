"""Printing the commands' results, as text or as JSON."""

import json
import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from mgce_ray.battles.explanation import Explanation
    from mgce_ray.fitting.model import Model

MIN_PRINTED_LOG_ODDS = 0.05  # a weaker interaction moves an even chance by about one point at most


def shown(path: str, *below: str) -> str:
    """A path or URI as it may be printed: without credentials, and with the names in `below` appended."""
    from mgce_ray.common.storage import without_secrets

    return "/".join([without_secrets(path).rstrip("/"), *below])


def records(table: "pd.DataFrame | None") -> list[dict[str, Any]] | None:
    """The rows as dicts for JSON, with None for NaN."""
    return None if table is None else table.astype(object).where(table.notna(), None).to_dict("records")


def show_table(table: "pd.DataFrame", as_json: bool, written_to: str | None = None) -> None:
    """Print the table, or just where it is if it was `written_to` a file."""
    if as_json:
        print(json.dumps(records(table)))
    elif written_to:
        print(f"Wrote {len(table):,} rows to {shown(written_to)}")
    else:
        print(
            table.to_string(index=False, na_rep="", float_format=_format_number) if len(table) else "There are no rows."
        )


def show_capabilities(profile: "pd.DataFrame") -> None:
    """One line per strategy."""
    cells = profile.assign(text=[f"{row.theta:.2f} [{row.low:.2f}, {row.high:.2f}]" for row in profile.itertuples()])
    print("Capabilities: θ with its 90% interval. Compare down a column.")
    print(
        cells.pivot(index="strategy", columns="capability", values="text")
        .rename_axis(index=None, columns=None)
        .to_string()
    )


def show_model(model: "Model", folder: str, as_json: bool) -> None:
    if as_json:
        summary = {"model": model.name, "version": model.version, "path": shown(folder), "validation": model.validation}
        print(json.dumps(summary))
    else:
        print(f"Wrote the {model.name} model {model.version} to {shown(folder)}. On held-out data:")
        for name, value in model.validation.items():
            print(f"  {name:<18} {_format_number(value)}")


def show_comparison(table: "pd.DataFrame", as_json: bool) -> None:
    """Print each metric as mean ± standard deviation."""
    if not as_json:
        metrics = [name for name in table if f"{name}_std" in table]
        cells = {
            name: [_mean_and_std(*pair) for pair in zip(table[name], table[f"{name}_std"], strict=True)]
            for name in metrics
        }
        table = table.select_dtypes("str").assign(**cells)
    show_table(table, as_json)


def show_explanation(explanation: "Explanation", folder: str | None) -> None:
    """Print the largest effects that are clear of noise. The full tables are in `folder`."""
    tables = explanation.tables()
    counters = tables["suppression"].query(f"clear and log_odds >= {MIN_PRINTED_LOG_ODDS}")
    partners = tables["cooperation"].query(f"clear and unit < ally and log_odds >= {MIN_PRINTED_LOG_ODDS}")
    sections = {
        "The strongest counters": counters.nlargest(10, "log_odds").drop(columns="clear"),
        "The best partners": partners.nlargest(5, "log_odds").drop(columns="clear"),
        "The log odds that one more unit adds": _first_and_last_units(explanation.utility),
    }
    if counters.empty and partners.empty:
        print("No counter or partnership stands out from noise.\n")
    if "learned_suppression" in tables and not explanation.caveats:
        sections["MassNE's strongest learned suppression"] = tables["learned_suppression"].nlargest(10, "log_odds")
    if "contributions" in tables:
        sections["Each squad's part in this battle"] = tables["contributions"]
    for title, table in sections.items():
        if len(table):
            print(f"{title}:")
            show_table(table, as_json=False)
            print()
    if folder:
        print(f"Heatmaps and curves: {shown(folder, 'explanation.html')}")
    else:
        print("For the heatmaps and curves, add --out DIR.")


def _first_and_last_units(utility: "pd.DataFrame") -> "pd.DataFrame":
    texts = [f"{r.marginal:.3g} [{r.marginal_low:.3g}, {r.marginal_high:.3g}]" for r in utility.itertuples()]
    units = utility.assign(text=texts).groupby("unit", as_index=False)
    ends = units.agg(first_unit=("text", "first"), last_unit=("text", "last"), at_count=("count", "last"))
    return ends if ends["at_count"].max() > 1 else ends[["unit", "first_unit"]]


def _mean_and_std(mean: float, std: float) -> str:
    return "" if math.isnan(mean) else _format_number(mean) + ("" if math.isnan(std) else f" ± {std:.2g}")


def _format_number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
