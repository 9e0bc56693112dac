"""The hand-written strategies of the built-in games."""
