"""Reinforcement learning: a few update rules and one training loop. core/training_spec.py lists the algorithms."""
