"""The models, and the one loop that fits them."""
