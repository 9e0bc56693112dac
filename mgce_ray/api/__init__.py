"""The public functions, one file for each. `mgce_ray` exports them."""
