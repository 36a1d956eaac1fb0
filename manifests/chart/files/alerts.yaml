groups:
  - name: slurm-bridge
    rules:
      - alert: SlurmBridgeNoLeader
        expr: absent(slurm_bridge_leader{job="slurm-bridge"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            No replica is the leader, so new pods wait and the jobs of finished pods are not released.
            Check the bridge's pods and their logs.
      - alert: SlurmBridgeSlurmUnavailable
        # The `or` takes the series with no slurm_cluster only if the clusters have no names.
        expr: |
          (slurm_bridge_slurm_up{job="slurm-bridge", slurm_cluster!=""}
            or ignoring (slurm_cluster) slurm_bridge_slurm_up{job="slurm-bridge"}) == 0
          and ignoring (slurm_cluster) slurm_bridge_leader == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ with $labels.slurm_cluster }}Cluster {{ . }}: {{ end -}}
            The leader cannot use Slurm, so new pods cannot start there. Its log shows the cause.
      - alert: SlurmBridgeTokenRejected
        expr: slurm_bridge_slurm_token_rejected{job="slurm-bridge"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ with $labels.slurm_cluster }}Cluster {{ . }}: {{ end -}}
            Slurm rejects the bridge's token. Put a new token in the Secret.
      - alert: SlurmBridgeTokenExpiring
        # The offset exempts short-lived tokens that are renewed at least once a day.
        expr: |
          slurm_bridge_slurm_token_expiry_timestamp_seconds{job="slurm-bridge"} - time() < 7 * 86400
          and slurm_bridge_slurm_token_expiry_timestamp_seconds
            == slurm_bridge_slurm_token_expiry_timestamp_seconds offset 25h
          or slurm_bridge_slurm_token_expiry_timestamp_seconds{job="slurm-bridge"} - time() < 120
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.slurm_cluster }}Cluster {{ . }}: {{ end -}}
            The Slurm token expires soon, and is not being renewed. Put a new token in the Secret.
      - alert: SlurmBridgeBrake
        expr: slurm_bridge_brake{job="slurm-bridge"} == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ with $labels.slurm_cluster }}Cluster {{ . }}: {{ end -}}
            The circuit breaker has tripped, because Slurm lost the jobs of many running pods.
            Check whether slurmctld lost its state.
      - alert: SlurmBridgeSlurmErrors
        expr: |
          sum by (slurm_cluster) (
            rate(slurm_bridge_slurm_requests_total{job="slurm-bridge", outcome="failed"}[10m]))
          / sum by (slurm_cluster) (
            rate(slurm_bridge_slurm_requests_total{job="slurm-bridge"}[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.slurm_cluster }}Cluster {{ . }}: {{ end -}}
            More than 10% of the requests to slurmrestd fail. Check slurmrestd's log, and run sdiag.
      - alert: SlurmBridgeSlurmSlow
        expr: |
          histogram_quantile(0.9, sum by (le, slurm_cluster) (
            rate(slurm_bridge_slurm_request_seconds_bucket{job="slurm-bridge"}[10m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.slurm_cluster }}Cluster {{ . }}: {{ end -}}
            Requests to slurmrestd are slow, so pods are bound and stopped late.
            Run sdiag to check the load on slurmctld.
      - alert: SlurmBridgeReconcileErrors
        expr: sum(rate(slurm_bridge_reconcile_errors_total{job="slurm-bridge"}[10m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Some reconciles keep failing. To find the cause, search the leader's log for "will retry".
      - alert: SlurmBridgeOverCap
        expr: slurm_bridge_groups_over_cap{job="slurm-bridge"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.slurm_cluster }}Cluster {{ . }}: {{ end -}}
            Pods are waiting because the bridge has reached its limit of Slurm job records.
            Raise MaxJobCount or maxJobRecords, or lower MinJobAge.
      - alert: SlurmBridgeCertificateExpiring
        expr: |
          (slurm_bridge_webhook_certificate_expiry_timestamp_seconds{job="slurm-bridge"} > 0)
            - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: >-
            The webhook's certificate expires within a week. Put a new certificate in its Secret.
