# A SkyPilot task whose two pods start together, under one Slurm job.
num_nodes: 2
resources:
  infra: kubernetes
  cpus: 1
  memory: 1
  image_id: docker:localhost/skypilot:lab
run: echo "node $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES ran the task"
config:
  kubernetes:
    provision_timeout: -1 # wait in Slurm's queue for as long as it takes
    pod_config:
      metadata:
        labels:
          kueue.x-k8s.io/pod-group-name: hello
        annotations:
          kueue.x-k8s.io/pod-group-total-count: "2"
          slurm-bridge/spread: "true"
      spec:
        schedulerName: slurm-bridge
        containers:
          - imagePullPolicy: IfNotPresent # the lab has no registry
