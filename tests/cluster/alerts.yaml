# For `promtool test rules`: a healthy Sparkyard fires nothing, and each fault fires its own alert.
rule_files: [../../manifests/chart/monitoring/alerts.yaml]
tests:
  - name: healthy, with a queue that waits at its own limit
    interval: 1m
    input_series:
      - {series: 'sparkyard_ready{pod="a"}', values: 1+0x40}
      - {series: 'sparkyard_leader{pod="a"}', values: 1+0x40}
      - {series: 'sparkyard_leader{pod="b"}', values: 0+0x40}
      - {series: sparkyard_policy_loaded, values: 1+0x40}
      - {series: sparkyard_policy_error, values: 0+0x40}
      - {series: sparkyard_certificate_expiry_timestamp_seconds, values: 2600000+0x40}
      - {series: 'sparkyard_queue_guarantee{queue="root.a", partition="default", resource="cpu"}', values: 10+0x40}
      - {series: 'sparkyard_queue_used{queue="root.a", partition="default", resource="cpu"}', values: 2+0x40}
      - {series: 'sparkyard_queue_held{queue="root.a", partition="default", resource="cpu"}', values: 0+0x40}
      - {series: 'sparkyard_queue_waiting_apps{queue="root.a", partition="default", reason="UserLimit"}', values: 1+0x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 35m, exp_samples: []}

  - name: gone
    interval: 1m
    input_series:
      - {series: sparkyard_ready, values: 1 1 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="SparkyardDown"}', value: 1}]

  - name: without a policy, which is also why nobody decides
    interval: 1m
    input_series:
      - {series: sparkyard_ready, values: 1+0x10}
      - {series: sparkyard_leader, values: 0+0x10}
      - {series: sparkyard_policy_loaded, values: 0+0x10}
      - {series: sparkyard_policy_error, values: 1+0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: [{labels: '{alertname="SparkyardNoPolicy"}', value: 1}]

  - name: everything else
    interval: 1m
    input_series:
      - {series: sparkyard_ready, values: 1+0x40}
      - {series: sparkyard_leader, values: 0+0x40}
      - {series: sparkyard_lease_term, values: 0+1x40}
      - {series: sparkyard_policy_loaded, values: 1+0x40}
      - {series: sparkyard_policy_error, values: 1+0x40}
      - {series: sparkyard_certificate_expiry_timestamp_seconds, values: 86400+0x40}
      - {series: sparkyard_audit_differences_total, values: 0 1+0x40}
      - {series: sparkyard_grants_taken_back_total, values: 0+1x40}
      - {series: 'sparkyard_request_failures_total{port="webhook", route="/mutate"}', values: 0+10x40}
      - {series: 'sparkyard_request_duration_seconds_count{port="webhook", route="/mutate"}', values: 0+100x40}
      - {series: 'sparkyard_request_duration_seconds_bucket{port="webhook", route="/mutate", le="1.0"}', values: 0+90x40}
      - {series: 'sparkyard_request_duration_seconds_bucket{port="webhook", route="/mutate", le="10.0"}', values: 0+100x40}
      - {series: 'sparkyard_request_duration_seconds_bucket{port="webhook", route="/mutate", le="+Inf"}', values: 0+100x40}
      - {series: 'sparkyard_queue_guarantee{queue="root.a", partition="default", resource="cpu"}', values: 10+0x40}
      - {series: 'sparkyard_queue_used{queue="root.a", partition="default", resource="cpu"}', values: 2+0x40}
      - {series: 'sparkyard_queue_held{queue="root.a", partition="default", resource="cpu"}', values: 0+0x40}
      - {series: 'sparkyard_queue_waiting_apps{queue="root.a", partition="default", reason="ClusterFull"}', values: 1+0x40}
      - {series: 'sparkyard_queue_longest_wait_seconds{queue="root.a", partition="default"}', values: 3600+60x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="SparkyardNoLeader"}', value: 1}
          - {labels: '{alertname="SparkyardRequestsFailing"}', value: 1}
          - {labels: '{alertname="SparkyardCertificateExpiring"}', value: 1}
          - {labels: '{alertname="SparkyardPolicyNotApplied"}', value: 1}
          - {labels: '{alertname="SparkyardLeaderFlapping"}', value: 1}
          - {labels: '{alertname="SparkyardSlow"}', value: 1}
          - {labels: '{alertname="SparkyardLedgerDrift"}', value: 1}
          - {labels: '{alertname="SparkyardQueueStarved"}', value: 1}
          - {labels: '{alertname="SparkyardGrantsFindNoNode"}', value: 1}
          - {labels: '{alertname="SparkyardLongWait"}', value: 1}
