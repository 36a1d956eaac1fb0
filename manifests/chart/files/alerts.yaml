groups:
  - name: slurm-bridge
    rules:
      - alert: SlurmBridgeNoLeader
        expr: absent(slurm_bridge_leader{job="slurm-bridge"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica schedules. Pods wait, and finished pods keep their nodes.
      - alert: SlurmBridgeSlurmUnavailable
        expr: slurm_bridge_leader{job="slurm-bridge"} == 1 and slurm_bridge_slurm_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The leader cannot use Slurm. Its /readyz and its log have the cause.
      - alert: SlurmBridgeTokenRejected
        expr: slurm_bridge_slurm_token_rejected{job="slurm-bridge"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Slurm rejects the token. Put a new one in the Secret.
      - alert: SlurmBridgeTokenExpiring
        # A token that is renewed at least daily never stays the same for so long.
        expr: |
          slurm_bridge_slurm_token_expiry_timestamp_seconds{job="slurm-bridge"} - time() < 7 * 86400
          and slurm_bridge_slurm_token_expiry_timestamp_seconds
            == slurm_bridge_slurm_token_expiry_timestamp_seconds offset 25h
          or slurm_bridge_slurm_token_expiry_timestamp_seconds{job="slurm-bridge"} - time() < 120
        labels: {severity: warning}
        annotations:
          summary: The Slurm token expires soon, and is not being renewed. Put a new one in the Secret.
      - alert: SlurmBridgeBrake
        expr: slurm_bridge_brake{job="slurm-bridge"} == 1
        labels: {severity: critical}
        annotations:
          summary: Many jobs of running pods have vanished. Check whether slurmctld lost its state.
      - alert: SlurmBridgeSlurmErrors
        expr: |
          sum(rate(slurm_bridge_slurm_requests_total{job="slurm-bridge", outcome="failed"}[10m]))
            / sum(rate(slurm_bridge_slurm_requests_total{job="slurm-bridge"}[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the calls to slurmrestd fail. See its log, and sdiag.
      - alert: SlurmBridgeSlurmSlow
        expr: |
          histogram_quantile(0.9, sum by (le) (
            rate(slurm_bridge_slurm_request_seconds_bucket{job="slurm-bridge"}[10m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to slurmrestd are slow, so pods are bound and stopped late. See sdiag.
      - alert: SlurmBridgeReconcileErrors
        expr: sum(rate(slurm_bridge_reconcile_errors_total{job="slurm-bridge"}[10m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some work keeps failing. The leader's log says "will retry", with the cause.
      - alert: SlurmBridgeOverCap
        expr: slurm_bridge_groups_over_cap{job="slurm-bridge"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pods wait for a job record. Raise MaxJobCount or maxJobRecords, or lower MinJobAge.
      - alert: SlurmBridgeCertificateExpiring
        expr: |
          (slurm_bridge_webhook_certificate_expiry_timestamp_seconds{job="slurm-bridge"} > 0)
            - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate expires within a week. Renew its Secret.
