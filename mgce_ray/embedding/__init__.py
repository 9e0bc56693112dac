"""Scenarios as vectors, from which MGCE learns what else a scenario tests besides its tags."""
