# Written by scripts/render. Edit the chart instead.
apiVersion: v1
kind: ConfigMap
metadata:
  name: slurm-bridge-dashboard
  namespace: "slurm-bridge-system"
  labels: {grafana_dashboard: "1"}
data:
  slurm-bridge.json: "{\"panels\":[{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"}},\"gridPos\":{\"h\":4,\"w\":6,\"x\":0,\"y\":0},\"id\":1,\"targets\":[{\"expr\":\"sum(slurm_bridge_leader{job=\\\"$job\\\"})\",\"legendFormat\":\"\",\"refId\":\"A\"}],\"title\":\"Leaders\",\"type\":\"stat\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"bool_yes_no\"}},\"gridPos\":{\"h\":4,\"w\":6,\"x\":6,\"y\":0},\"id\":2,\"targets\":[{\"expr\":\"max by (slurm_cluster) (slurm_bridge_slurm_up{job=\\\"$job\\\", slurm_cluster!=\\\"\\\"} or ignoring (slurm_cluster) slurm_bridge_slurm_up{job=\\\"$job\\\"})\",\"legendFormat\":\"{{slurm_cluster}}\",\"refId\":\"A\"}],\"title\":\"Slurm answers\",\"type\":\"stat\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"s\"}},\"gridPos\":{\"h\":4,\"w\":6,\"x\":12,\"y\":0},\"id\":3,\"targets\":[{\"expr\":\"min by (slurm_cluster) (slurm_bridge_slurm_token_expiry_timestamp_seconds{job=\\\"$job\\\"}) - time()\",\"legendFormat\":\"{{slurm_cluster}}\",\"refId\":\"A\"}],\"title\":\"The token expires in\",\"type\":\"stat\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"bool_on_off\"}},\"gridPos\":{\"h\":4,\"w\":6,\"x\":18,\"y\":0},\"id\":4,\"targets\":[{\"expr\":\"max by (slurm_cluster) (slurm_bridge_brake{job=\\\"$job\\\"})\",\"legendFormat\":\"{{slurm_cluster}}\",\"refId\":\"A\"}],\"title\":\"Circuit breaker\",\"type\":\"stat\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"short\"}},\"gridPos\":{\"h\":8,\"w\":12,\"x\":0,\"y\":4},\"id\":5,\"targets\":[{\"expr\":\"sum by (reason) (slurm_bridge_pods_waiting{job=\\\"$job\\\"})\",\"legendFormat\":\"{{reason}}\",\"refId\":\"A\"}],\"title\":\"Waiting pods, by reason\",\"type\":\"timeseries\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"short\"}},\"gridPos\":{\"h\":8,\"w\":12,\"x\":12,\"y\":4},\"id\":6,\"targets\":[{\"expr\":\"sum by (phase, slurm_cluster) (slurm_bridge_jobs{job=\\\"$job\\\"})\",\"legendFormat\":\"{{slurm_cluster}} {{phase}}\",\"refId\":\"A\"}],\"title\":\"The bridge's jobs in Slurm\",\"type\":\"timeseries\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"s\"}},\"gridPos\":{\"h\":8,\"w\":12,\"x\":0,\"y\":12},\"id\":7,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le, slurm_cluster) (rate(slurm_bridge_time_to_bind_seconds_bucket{job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"{{slurm_cluster}} median\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le, slurm_cluster) (rate(slurm_bridge_time_to_bind_seconds_bucket{job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"{{slurm_cluster}} p99\",\"refId\":\"B\"}],\"title\":\"Time to bind\",\"type\":\"timeseries\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"ops\"}},\"gridPos\":{\"h\":8,\"w\":12,\"x\":12,\"y\":12},\"id\":8,\"targets\":[{\"expr\":\"sum by (slurm_cluster) (rate(slurm_bridge_pods_bound_total{job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{slurm_cluster}} bound\",\"refId\":\"A\"},{\"expr\":\"sum by (state, slurm_cluster) (rate(slurm_bridge_pods_deleted_total{job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{slurm_cluster}} deleted: {{state}}\",\"refId\":\"B\"}],\"title\":\"Binds and disruptions\",\"type\":\"timeseries\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"s\"}},\"gridPos\":{\"h\":8,\"w\":12,\"x\":0,\"y\":20},\"id\":9,\"targets\":[{\"expr\":\"histogram_quantile(0.9, sum by (le, call, slurm_cluster) (rate(slurm_bridge_slurm_request_seconds_bucket{job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"{{slurm_cluster}} {{call}}\",\"refId\":\"A\"}],\"title\":\"Slurm latency, p90\",\"type\":\"timeseries\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"reqps\"}},\"gridPos\":{\"h\":8,\"w\":12,\"x\":12,\"y\":20},\"id\":10,\"targets\":[{\"expr\":\"sum by (outcome, slurm_cluster) (rate(slurm_bridge_slurm_requests_total{job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{slurm_cluster}} {{outcome}}\",\"refId\":\"A\"}],\"title\":\"Calls to Slurm\",\"type\":\"timeseries\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"reqps\"}},\"gridPos\":{\"h\":8,\"w\":12,\"x\":0,\"y\":28},\"id\":11,\"targets\":[{\"expr\":\"sum by (code) (rate(slurm_bridge_kubernetes_requests_total{job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{code}}\",\"refId\":\"A\"}],\"title\":\"Calls to Kubernetes\",\"type\":\"timeseries\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"bytes\"}},\"gridPos\":{\"h\":8,\"w\":12,\"x\":12,\"y\":28},\"id\":12,\"targets\":[{\"expr\":\"process_resident_memory_bytes{job=\\\"$job\\\"}\",\"legendFormat\":\"{{instance}}\",\"refId\":\"A\"}],\"title\":\"Memory\",\"type\":\"timeseries\"}],\"refresh\":\"30s\",\"schemaVersion\":39,\"templating\":{\"list\":[{\"name\":\"datasource\",\"query\":\"prometheus\",\"type\":\"datasource\"},{\"datasource\":{\"uid\":\"${datasource}\"},\"name\":\"job\",\"query\":\"label_values(slurm_bridge_leader, job)\",\"refresh\":1,\"type\":\"query\"}]},\"time\":{\"from\":\"now-6h\",\"to\":\"now\"},\"title\":\"slurm-bridge\",\"uid\":\"slurm-bridge\"}"
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: slurm-bridge
  namespace: "slurm-bridge-system"
spec:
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
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: slurm-bridge
  namespace: "slurm-bridge-system"
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
  endpoints: [{port: http}]
