"""A hub that gives each user's server a Slurm job."""

import os

c = get_config()  # noqa: F821

c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
c.KubeSpawner.scheduler_name = "slurm-bridge"
c.KubeSpawner.extra_annotations = {"slurmjob.slinky.slurm.net/timelimit": "480"}
c.KubeSpawner.image = "localhost/jupyterhub:lab"
c.KubeSpawner.cmd = ["jupyterhub-singleuser", "--allow-root"]
c.KubeSpawner.cpu_guarantee = 1
c.KubeSpawner.mem_guarantee = "512M"
# The wait in Slurm's queue counts towards this limit, which is 60 seconds by default.
c.KubeSpawner.start_timeout = 3600
c.KubeSpawner.http_timeout = 300

c.JupyterHub.hub_bind_url = "http://:8081"
c.JupyterHub.hub_connect_url = "http://hub:8081"

# Nobody can log in. A script with this token creates users and starts their servers.
c.JupyterHub.authenticator_class = "null"
c.JupyterHub.services = [{"name": "script", "api_token": os.environ["SCRIPT_TOKEN"]}]
scopes = ["admin:users", "admin:servers", "access:servers"]
c.JupyterHub.load_roles = [{"name": "script", "services": ["script"], "scopes": scopes}]
