"""What all kinds of model share: the fit loop, the model folder, and the table of kinds."""
