"""The findings and sections of a report that need no model."""
