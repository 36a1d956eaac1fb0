"""Between the start of a job and the bind: check the nodes, and get volumes and devices. Pure."""
