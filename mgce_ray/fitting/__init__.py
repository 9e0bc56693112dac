"""What all kinds of model share: the fit loop, the model folder, the table of kinds, and the bases of serving."""
