"""Reinforcement learning: sixteen algorithms as rows of a table, over a few update rules and one loop."""
