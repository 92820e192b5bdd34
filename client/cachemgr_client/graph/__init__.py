"""A job as a graph: the operators, their compiled steps and stages, and every key."""
