resources: [hub.yaml]
configMapGenerator:
  - {name: jupyterhub, files: [jupyterhub_config.py]}
