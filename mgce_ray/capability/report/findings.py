"""A report's findings on capabilities."""

import pandas as pd

from mgce_ray.common.errors import listing
from mgce_ray.statistics.report.findings import WELL_MEASURED

MAX_CAPABILITIES = 8  # that get a sentence


def capability_findings(profile: pd.DataFrame) -> list[str]:
    """Who leads in each of the capabilities that have the most scenarios."""
    largest, sentences = profile.groupby("capability")["scenarios"].max().nlargest(MAX_CAPABILITIES), []
    for capability in sorted(largest.index):
        rows = profile[(profile["capability"] == capability) & (profile["scenarios"] > 0)]
        for row in rows[rows["rank"] == 1].itertuples():
            higher = rows["strategy"][(rows["expected_low"] > row.expected_high) & (rows["scenarios"] >= row.scenarios)]
            text = f"is tied with {row.tied_with}." if row.tied_with else "is clearly best."
            if len(higher) and "group" not in row.note:
                text = f"ranks first, but the mean score there is higher for {listing(higher, 4)}."
            elif row.scenarios < WELL_MEASURED * largest[capability] and "group" not in row.note:
                text = f"leads, on only {row.scenarios} of its scenarios."
            note = f" Note: {row.note}." if row.note else ""
            sentences.append(f"At {capability}, {row.strategy} {text}{note}")
    return sentences
