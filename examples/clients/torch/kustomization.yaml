resources: [job.yaml]
configMapGenerator:
  - {name: torch, files: [allreduce.py]}
