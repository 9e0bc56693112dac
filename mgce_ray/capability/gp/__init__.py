"""Gaussian processes over cells: filling a table, predicting a shift, and placing a new strategy."""
