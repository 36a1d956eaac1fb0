"""From an sbatch script to Kubernetes objects. Pure; its errors are InputError."""
