"""From pods to groups, and from a group to its request. Pure."""
