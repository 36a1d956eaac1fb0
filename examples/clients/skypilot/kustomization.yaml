resources: [job.yaml]
configMapGenerator:
  - {name: skypilot, files: [config.yaml, launch.sh, task.yaml]}
