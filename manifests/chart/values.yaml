# No image is published: build and push your own. See docs/install.md.
image:
  repository: slurm-bridge
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The settings of docs/configuration.md. slurmRestApi is required. Quote a name that looks like a
# number. The chart itself sets leaderElection, leaseNamespace, listenAddress, webhookAddress,
# webhookName and webhookSecret.
config: {}

slurm:
  tokenSecret: slurm-bridge-token # in the release's namespace
  tokenKey: auth-token
  caSecret: "" # with the key ca.crt, if slurmrestd's certificate has a private CA

webhook:
  enabled: false
  tlsSecret: "" # a certificate of your own; without one, the bridge makes and rotates its own

monitoring:
  enabled: false # a ServiceMonitor and a PrometheusRule, and a ConfigMap for Grafana's sidecar
  labels: {} # those by which your Prometheus selects them

replicas: 2
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: [] # besides that of the bridge's own taint
service:
  type: ClusterIP # the Prolog needs an address that Slurm's nodes can reach

# More rules for the ClusterRole, such as get, list and watch for your own kinds of owner.
extraRules: []
