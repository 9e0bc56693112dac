"""The MGCE paper's two tables, on the studies `pursuit` and `mpe`. Needs `pip install ".[embed]"`.

Usage: python scripts/paper_tables.py WORK. WORK keeps the episodes, the tables and the scatter plots.
"""

import sys
from pathlib import Path

import mgce_ray
from mgce_ray.cli.output import show_comparison

MODELS = [
    "svd",
    "pmf",
    "irt",
    "mirt",
    "dina",
    "neuralcdm",
    "mgce",
    "mgce-gp",
    "unchanged",
    "anchor",
    "delta",
    "half-delta",
]
PAPER = {"embed": "image,text,situation", "k": 1.0}

if __name__ == "__main__":
    work = Path(sys.argv[1])
    for study in ("mpe", "pursuit"):
        mgce_ray.rollout(study, work / study)
        print(f"Table 1: {study}", flush=True)
        show_comparison(mgce_ray.compare(work / study, work / f"{study}-models", models=MODELS, **PAPER), False)
    print("Table 2: mpe")
    show_comparison(mgce_ray.compare(work / "mpe", work / "mpe-ablation", ablation=True, **PAPER), False)
