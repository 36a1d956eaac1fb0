"""HTTP to slurmrestd: the connection, the token, and the decoding of replies and errors."""
