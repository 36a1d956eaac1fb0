# Two PodGroups that start together, as one Slurm job. It needs Kubernetes 1.37 or later, with the
# GenericWorkload and CompositePodGroup feature gates enabled.
apiVersion: scheduling.k8s.io/v1alpha3
kind: Workload
metadata:
  name: train
spec:
  compositePodGroupTemplates:
    - name: all
      schedulingPolicy:
        gang: {minGroupCount: 2}
      podGroupTemplates:
        - name: server
          schedulingPolicy:
            gang: {minCount: 1}
        - name: workers
          schedulingPolicy:
            gang: {minCount: 2}
---
apiVersion: scheduling.k8s.io/v1alpha3
kind: CompositePodGroup
metadata:
  name: train
spec:
  workloadRef: {workloadName: train, templateName: all}
  schedulingPolicy:
    gang: {minGroupCount: 2}
---
apiVersion: scheduling.k8s.io/v1alpha3
kind: PodGroup
metadata:
  name: server
spec:
  parentCompositePodGroupName: train
  workloadRef: {workloadName: train, templateName: server}
  schedulingPolicy:
    gang: {minCount: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: server
spec:
  completions: 1
  parallelism: 1
  template:
    spec:
      schedulingGroup: {podGroupName: server}
      schedulerName: slurm-bridge
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "30"]
---
apiVersion: scheduling.k8s.io/v1alpha3
kind: PodGroup
metadata:
  name: workers
spec:
  parentCompositePodGroupName: train
  workloadRef: {workloadName: train, templateName: workers}
  schedulingPolicy:
    gang: {minCount: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: workers
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulingGroup: {podGroupName: workers}
      schedulerName: slurm-bridge
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "30"]
