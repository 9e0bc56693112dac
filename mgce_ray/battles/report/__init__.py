"""The HTML pages on a battle model."""
