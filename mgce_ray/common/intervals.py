"""The level of every interval that the product reports."""

Z = 1.6448536269514722  # a normal distribution's central 90% lies within this many standard deviations
