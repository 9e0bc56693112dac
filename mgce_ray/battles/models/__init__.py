"""Models of who wins a battle."""
