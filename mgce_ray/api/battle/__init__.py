"""The public functions on battles, one file for each. `mgce_ray.battle` exports them."""
