{{- $mirrored := false }}
{{- range $each := prepend (.Values.config.clusters | default list) .Values.config }}
{{- if has (get $each "mirrorJobs" | toString | lower) (list "true" "yes" "on" "1") }}
{{- $mirrored = true }}
{{- end }}
{{- end }}
{{- if and $mirrored (ne (toString .Values.installCrds) "false") }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: slurmjobs.slurm-bridge.internal
  labels: {{ include "labels" . }}
spec:
  group: slurm-bridge.internal
  scope: Namespaced
  names: {kind: SlurmJob, listKind: SlurmJobList, plural: slurmjobs, singular: slurmjob}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: ID, type: string, jsonPath: .status.jobId}
        - {name: Job Name, type: string, jsonPath: .status.jobName}
        - {name: User, type: string, jsonPath: .status.user}
        - {name: Partition, type: string, jsonPath: .status.partition}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Nodes, type: string, jsonPath: .status.nodes}
        - {name: GPUs, type: integer, jsonPath: .status.gpus}
        - {name: Age, type: date, jsonPath: .status.submitTime}
        - {name: Account, type: string, jsonPath: .status.account, priority: 1}
        - {name: Exit Code, type: integer, jsonPath: .status.exitCode, priority: 1}
        - {name: Tasks, type: string, jsonPath: .status.taskSummary, priority: 1}
      selectableFields:
        - {jsonPath: .status.user}
        - {jsonPath: .status.account}
        - {jsonPath: .status.partition}
        - {jsonPath: .status.state}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            A read-only view of a native job of Slurm or Flux. Editing or deleting it never touches
            the job, and slurm-bridge restores it.
          properties:
            status:
              type: object
              properties:
                jobId: {type: string, description: The id that squeue or flux jobs shows.}
                cluster: {type: string, description: "Its cluster, if the bridge serves several."}
                backend: {type: string, description: "flux for a job of Flux, and otherwise unset."}
                jobName: {type: string, description: The name that its user gave it.}
                user: {type: string, description: The user who submitted it.}
                account: {type: string, description: "Its account, or in Flux its bank."}
                partition: {type: string, description: "Its partition, or in Flux its queue."}
                state: {type: string, description: "Such as PENDING, RUNNING, COMPLETED or FAILED."}
                ended: {type: boolean, description: Whether the state is final.}
                reason: {type: string, description: "Why it waits, or why it failed."}
                nodes: {type: string, description: "The nodes that it has or had, such as n[1-4]."}
                nodeCount: {type: integer, description: "How many nodes it has, or asks for."}
                cpus: {type: integer, description: "How many CPUs it has, or asks for."}
                gpus: {type: integer, description: "How many GPUs it has, or asks for."}
                submitTime: {type: string, format: date-time, description: When it was submitted.}
                startTime: {type: string, format: date-time, description: When it started.}
                endTime:
                  type: string
                  format: date-time
                  description: When it ended, or when its time limit will end it.
                exitCode: {type: integer, description: "Its exit code, once it has ended."}
                signal: {type: integer, description: The signal that ended it.}
                tasks:
                  type: object
                  description: How many of an array's tasks are in each state.
                  properties:
                    pending: {type: integer}
                    running: {type: integer}
                    completed: {type: integer}
                    failed: {type: integer}
                    cancelled: {type: integer}
                taskSummary: {type: string, description: The same counts in words.}
                output: {type: string, description: The path of its output file.}
                outputNode: {type: string, description: The node on which that file is written.}
---
# Whoever has the role view, edit or admin in a namespace may read its SlurmJobs, and no more.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slurm-bridge-view-slurmjobs
  labels: {app.kubernetes.io/name: slurm-bridge, rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [slurm-bridge.internal], resources: [slurmjobs], verbs: [get, list, watch]}
{{- end }}
