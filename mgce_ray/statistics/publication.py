"""A table of statistics as LaTeX or Markdown, with each interval beside its estimate."""

import re

import numpy as np
import pandas as pd

from mgce_ray.tables.numbers_as_text import rounded

FORMATS = {"latex": ".tex", "markdown": ".md"}
_ESTIMATES = ("difference", "probability", "share", "change", "score")  # which `low` and `high` belong to
_HEADERS = {"iqm": "IQM"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "×": r"$\times$"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def published(table: pd.DataFrame, form: str) -> str:
    """`form` is one of `FORMATS`. LaTeX needs the package booktabs."""
    escape = _latex_text if form == "latex" else _markdown_text
    cells, is_number = _with_intervals(table)
    for name, column in cells.items():
        numbers = column.str.replace("-", "$-$") if form == "latex" else column
        cells[name] = numbers if is_number[name] else column.map(escape)
    lines = [
        [escape(_HEADERS.get(name, name.replace("_", " ").capitalize())) for name in cells],
        *cells.to_numpy().tolist(),
    ]
    if form == "markdown":
        lines.insert(1, ["---:" if is_number[name] else "---" for name in cells])
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)
    header, *body = (" & ".join(line) + r" \\" for line in lines)
    columns = "".join("r" if is_number[name] else "l" for name in cells)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            header,
            r"\midrule",
            *body,
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )


def _with_intervals(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, bool]]:
    """Every cell as text, and which columns hold numbers. A column that says nothing is left out."""
    main = next((name for name in _ESTIMATES if name in table), "")
    table = table.rename(columns={"low": f"{main}_low", "high": f"{main}_high"})
    cells, is_number = {}, {}
    for name, column in table.items():
        name = str(name)
        is_silent = column.replace("", np.nan).isna().all() or (name == "measured" and (column == 1).all())
        if (is_silent and len(table)) or (name.endswith(("_low", "_high")) and name.rpartition("_")[0] in table):
            continue
        is_number[name] = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
        ends = [table[end] for end in (f"{name}_low", f"{name}_high") if end in table]
        if pd.api.types.is_float_dtype(column):
            texts = (rounded(*figures) for figures in zip(column, *ends, strict=True))
            cells[name] = [re.sub(r"\((.*) to (.*)\)", r"[\1, \2]", text) for text in texts]
        else:
            cells[name] = column.astype("str").fillna("").tolist()
    return pd.DataFrame(cells, dtype="str"), is_number


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", " ".join(text.split()))
