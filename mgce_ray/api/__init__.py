"""The public functions. `mgce_ray` exports them."""
