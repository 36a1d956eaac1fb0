# Written by scripts/render. Edit the chart instead.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slurm-bridge
  namespace: "slurm-bridge-system"
  labels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slurm-bridge
  labels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
rules:
  # Scheduling. The bridge patches a pod only to add a toleration, to remove the finalizer of
  # SchedMD's slurm-bridge, or to explain and remove the gate of a script's dependency.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # The rotation of replicas ahead of their time limit.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # The namespaceSelector of a pod's affinity.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  # Owners and gangs.
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get, list, watch]}
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get, list, watch]}
  # To record, in an annotation, which of a submitted Job's dependencies are met.
  - {apiGroups: [batch], resources: [jobs], verbs: [patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get, list, watch]
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [get, list, watch]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get, list, watch]}
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads, compositepodgroups]
    verbs: [get, list, watch]
  - {apiGroups: [scheduling.k8s.io], resources: [compositepodgroups/status], verbs: [patch]}
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups/status]
    verbs: [patch]
  # Volcano's PodGroup can lack the status subresource.
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
  # Volumes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch, patch]
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [list, watch]}
  # DRA.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch, create, patch]}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding] # Kubernetes 1.36 adds the second
    verbs: [patch]
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses], verbs: [list, watch]}
  # The setting mirrorJobs.
  - apiGroups: [slurm-bridge.internal]
    resources: [slurmjobs]
    verbs: [list, watch, create, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slurm-bridge
  labels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slurm-bridge}
subjects: [{kind: ServiceAccount, name: slurm-bridge, namespace: "slurm-bridge-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slurm-bridge
  namespace: "slurm-bridge-system"
  labels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slurm-bridge
  namespace: "slurm-bridge-system"
  labels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: slurm-bridge}
subjects: [{kind: ServiceAccount, name: slurm-bridge, namespace: "slurm-bridge-system"}]
