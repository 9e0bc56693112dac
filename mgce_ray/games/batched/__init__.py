"""Users' batched simulators, which step many copies of a game in one call."""
