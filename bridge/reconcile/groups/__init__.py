"""A group's life, from its first pod to the release of its job."""
