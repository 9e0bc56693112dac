"""The study: its file, its schema, and the scenarios and cells that it declares."""
