"""Battles of massed units: logs, the simulator, models of who wins, and what they explain."""
