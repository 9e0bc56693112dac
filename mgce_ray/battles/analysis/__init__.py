"""Answers from a fitted battle model, as tables."""
