"""Models of a score table: what each strategy is good at, and how it will do after a shift."""
