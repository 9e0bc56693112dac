"""Answers from a fitted capability model, as tables."""
