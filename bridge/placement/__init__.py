"""Which nodes a pod may use, and whether one has room. Pure."""
