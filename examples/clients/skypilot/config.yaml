# SkyPilot's own settings, for ~/.sky/config.yaml.
allowed_clouds: [kubernetes]
kubernetes:
  remote_identity: default # an existing service account, so that SkyPilot creates no roles
