"""Numbers for a reader: as many digits as their interval supports."""

import math


def rounded(value: float, low: float = math.nan, high: float = math.nan) -> str:
    """The `value`, and its interval if that is known. A narrow interval gets the digits that show its width."""
    if math.isnan(value):
        return ""
    if math.isnan(low + high):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    size = max(abs(low), abs(high)) or 1
    decimals = 2 - math.floor(math.log10(size)) - (size < 1)
    if high > low:
        decimals = min(max(decimals, -math.floor(math.log10(high - low))), decimals + 3)
    return "{} ({} to {})".format(*(f"{number:z,.{max(decimals, 0)}f}" for number in (value, low, high)))
