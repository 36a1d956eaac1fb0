"""The Slurm back end, which talks to slurmrestd.

`factory.py` opens the connection, and `backend.py` implements the Backend protocol with the
subpackages. `command_queries.py` and `doctor_queries.py` serve the commands, and not the scheduler.
"""
