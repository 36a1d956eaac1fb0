"""The admission webhook. Scheduling does not depend on it."""
