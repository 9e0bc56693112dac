"""Predictions over HTTP, on Ray Serve."""
