"""`serve`: wires the roles together in one process."""
