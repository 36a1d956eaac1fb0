"""Operations on a job that exists, and the mapping between Slurm's jobs and the model's."""
