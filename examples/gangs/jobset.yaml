# A gang of one CPU head and two GPU workers. It needs the JobSet controller.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: tune
  annotations:
    slurm-bridge/gang: "true"
spec:
  replicatedJobs:
    - name: head
      template:
        spec:
          template:
            spec:
              schedulerName: slurm-bridge
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox:stable
                  command: [sleep, "30"]
                  resources:
                    limits: {cpu: "1", memory: 1Gi}
    - name: workers
      template:
        spec:
          completions: 2
          parallelism: 2
          template:
            spec:
              schedulerName: slurm-bridge
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox:stable
                  command: [sleep, "30"]
                  resources:
                    limits: {cpu: "2", memory: 4Gi, nvidia.com/gpu: 1}
