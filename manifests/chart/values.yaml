# No image is published, so you must build and push your own. See docs/install.md.
image:
  repository: slurm-bridge
  tag: "" # The default is the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The bridge's settings, as described in docs/configuration.md. One of slurmRestApi, fluxUri and
# clusters is required. Quote any name that looks like a number. Do not set leaderElection,
# leaseNamespace, listenAddress, webhookAddress, webhookName, webhookSecret or a cluster's tokenFile,
# because the chart controls them.
config: {}

slurm:
  # The Secret that holds the Slurm token, and the token's key in it. The Secret must be in the
  # release's namespace.
  tokenSecret: slurm-bridge-token
  tokenKey: auth-token
  # If a private CA signed slurmrestd's certificate, name a Secret that has the CA in the key ca.crt.
  caSecret: ""
  # With config.clusters, each cluster has its own token, by default in the Secret
  # <tokenSecret>-<the cluster's name>. The clusters that use https share caSecret. To override any
  # of the three values above for one cluster, write, for example:
  #   west: {tokenSecret: west-jwt, tokenKey: jwt, caSecret: west-ca}
  clusters: {}

# For each fluxUri, the chart mounts the socket's directory from the host. See docs/flux.md.
flux:
  # The UID of the Flux instance's owner, as `flux getattr security.owner` prints it. By default,
  # the bridge runs as the image's user, 65532.
  runAsUser: null

# See docs/webhook.md.
webhook:
  enabled: false
  # To use your own certificate, name a TLS Secret. By default, the bridge creates and renews one.
  tlsSecret: ""

# With config.mirrorJobs, the chart installs the SlurmJob CRD and the role that reads it. Set this
# to false if another release, or manifests/crds, has done that. See docs/native-jobs.md.
installCrds: true

# See docs/monitoring.md.
monitoring:
  # Creates a ServiceMonitor, a PrometheusRule, and a dashboard ConfigMap for Grafana's sidecar.
  enabled: false
  # The labels by which your Prometheus selects the ServiceMonitor and the PrometheusRule.
  labels: {}

replicas: 2
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
priorityClassName: system-cluster-critical
nodeSelector: {}
# The replicas always tolerate the bridge's own taint. List any other tolerations here.
tolerations: []
service:
  # If you install the Prolog, it needs an address that Slurm's nodes can reach.
  type: ClusterIP

# Extra rules for the ClusterRole. For example, grant get, list and watch on your own kinds of
# pod owner.
extraRules: []
