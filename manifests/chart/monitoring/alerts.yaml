# Prometheus alert rules for one cluster's Sparkyard. docs/monitoring.md says what to do on each.
groups:
  - name: sparkyard
    rules:
      - alert: SparkyardDown
        expr: absent(sparkyard_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Sparkyard is ready, or none can be scraped. Without one, new jobs are refused and no limit is kept.
      - alert: SparkyardNoLeader
        expr: max(sparkyard_leader) == 0 and max(sparkyard_policy_loaded) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Sparkyard decides, so no Spark pod gets room.
      - alert: SparkyardNoPolicy
        expr: min(sparkyard_policy_loaded) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Sparkyard has no valid policy, and refuses Spark pods.
      - alert: SparkyardRequestsFailing
        expr: |
          sum by (route) (rate(sparkyard_request_failures_total{port!="http", route=~"/mutate|/validate|/extender/.*"}[5m]))
            / sum by (route) (rate(sparkyard_request_duration_seconds_count{port!="http"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.route }} fail or time out."
      - alert: SparkyardCertificateExpiring
        expr: min(sparkyard_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Sparkyard's certificate expires in {{ $value | humanizeDuration }}. New jobs are refused from then on.
      - alert: SparkyardPolicyNotApplied
        expr: max(sparkyard_policy_error) == 1 and min(sparkyard_policy_loaded) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy's ConfigMap is missing or invalid. The last good policy stays in force.
      - alert: SparkyardLeaderFlapping
        expr: max(changes(sparkyard_lease_term[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Sparkyard's Lease changed hands {{ $value }} times in 30 minutes.
      - alert: SparkyardSlow
        expr: |
          histogram_quantile(0.99, sum by (route, le) (
            rate(sparkyard_request_duration_seconds_bucket{port!="http", route=~"/mutate|/validate|/extender/.*"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One in a hundred calls to {{ $labels.route }} takes over a second.
      - alert: SparkyardLedgerDrift
        expr: sum(increase(sparkyard_audit_differences_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: An audit found that Sparkyard's ledger differed from the cluster, and rebuilt it.
      - alert: SparkyardQueueStarved
        expr: |
          max by (queue, partition) ((sparkyard_queue_used + sparkyard_queue_held) / (sparkyard_queue_guarantee > 0)) < 0.8
            and on (queue, partition) sparkyard_queue_waiting_apps{reason=~"ClusterFull|NodesFull|Preempting|Behind"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} waits for room with only {{ $value | humanizePercentage }} of its guarantee.
      - alert: SparkyardGrantsFindNoNode
        expr: sum(increase(sparkyard_grants_taken_back_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Pods keep getting room in their queue, and no node from kube-scheduler.
      - alert: SparkyardLongWait
        expr: max by (queue, partition) (sparkyard_queue_longest_wait_seconds) > 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: An application in queue {{ $labels.queue }} has waited {{ $value | humanizeDuration }} to start.
