"""Creates jobs, by `job/allocate` (the fast path) or by `job/submit`."""
