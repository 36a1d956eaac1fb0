resources: [job.yaml]
configMapGenerator:
  - {name: dask, files: [total.py]}
