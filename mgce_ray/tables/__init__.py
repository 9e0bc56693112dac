"""Users' tables in all their formats and layouts."""
