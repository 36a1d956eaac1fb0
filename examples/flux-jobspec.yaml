# Two tasks on one node, with a core each. `flux run --dry-run` writes the same fields as JSON.
version: 1
resources:
  - type: node
    count: 1
    with:
      - type: slot
        count: 2
        label: task
        with:
          - type: core
            count: 1
tasks:
  - command: [sh, -c, 'echo "Task $FLUX_TASK_RANK of $FLUX_JOB_SIZE"']
    slot: task
    count:
      per_slot: 1
attributes:
  system:
    duration: 300
    job:
      name: ranks
