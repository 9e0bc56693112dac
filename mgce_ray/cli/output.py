"""Results, on standard output."""

import json
import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from mgce_ray.battles.analysis.explanations import Explanation
    from mgce_ray.fitting.model import Model


def shown(path: str, *below: str) -> str:
    """A URI without its secrets."""
    from mgce_ray.common.storage import without_secrets

    return "/".join([without_secrets(path).rstrip("/"), *below])


def records(table: "pd.DataFrame | None") -> list[dict[str, Any]] | None:
    return None if table is None else table.astype(object).where(table.notna(), None).to_dict("records")


def show_table(table: "pd.DataFrame", as_json: bool, written_to: str | None = None) -> None:
    if as_json:
        print(json.dumps(records(table)))
    elif written_to:
        print(f"Wrote {len(table):,} rows to {shown(written_to)}")
    else:
        print(table.to_string(index=False, na_rep="", float_format=_number) if len(table) else "There are no rows.")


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
        print(
            json.dumps(
                {"model": model.name, "version": model.version, "path": shown(folder), "validation": model.validation}
            )
        )
    else:
        print(f"Wrote the {model.name} model {model.version} to {shown(folder)}. On held-out data:")
        for name, value in model.validation.items():
            print(f"  {name:<18} {_number(value)}")


def show_comparison(table: "pd.DataFrame", as_json: bool) -> None:
    """Each figure with its spread over the folds."""
    if not as_json:
        figures = [name for name in table if f"{name}_std" in table]
        cells = {
            name: [_with_spread(*pair) for pair in zip(table[name], table[f"{name}_std"], strict=True)]
            for name in figures
        }
        table = table.select_dtypes("str").assign(**cells)
    show_table(table, as_json)


def show_explanation(explanation: "Explanation", folder: str | None) -> None:
    tables, curves = explanation.tables(), explanation.utility.groupby("unit", as_index=False)
    allies = tables["cooperation"].query("unit < ally and log_odds >= 0.05")
    growth = curves.agg(first_unit=("marginal", "first"), last_unit=("marginal", "last"), at_count=("count", "last"))
    for title, table in (
        ("The strongest counters", tables["suppression"].query("log_odds >= 0.05").nlargest(10, "log_odds")),
        ("The best partners", allies.nlargest(5, "log_odds")),
        ("The log odds that one more unit adds", growth),
        (
            "MassNE's strongest learned suppression",
            tables.get("learned_suppression", allies[:0]).nlargest(10, "log_odds"),
        ),
        ("Each squad's part in this battle", tables.get("contributions", allies[:0])),
    ):
        if len(table):
            print(f"{title}:")
            show_table(table, as_json=False)
            print()
    print(
        f"Heatmaps and curves: {shown(folder, 'explanation.html')}"
        if folder
        else "For the heatmaps and curves, add --out DIR."
    )


def _with_spread(mean: float, spread: float) -> str:
    return "" if math.isnan(mean) else _number(mean) + ("" if math.isnan(spread) else f" ± {spread:.2g}")


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
