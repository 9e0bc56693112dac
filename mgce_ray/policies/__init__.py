"""Policies: built-in ones, users' ones, and the perturbations that wrap either."""
