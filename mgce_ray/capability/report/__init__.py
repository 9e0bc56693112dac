"""The HTML pages on strategies and capability models."""
