"""All that knows slurmrestd."""
