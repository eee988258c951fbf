"""A block of seeds as one XLA program: for accelerators, and for what the native compiler lacks."""
