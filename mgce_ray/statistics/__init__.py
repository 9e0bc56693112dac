"""Statistics of measured scores, which need no model. Their unit of evidence is the training run."""
