# For `promtool test rules`.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: corten_leader, values: 1x30 }
      - { series: 'corten_objects{kind="BareMetalHost",reason="Ready"}', values: 9x30 }
      - { series: 'corten_objects{kind="BareMetalHost",reason="BMCUnreachable"}', values: 2x30 }
      - { series: 'corten_ip_pool_addresses{namespace="a",pool="full",state="free"}', values: 1x30 }
      - { series: 'corten_ip_pool_addresses{namespace="a",pool="full",state="used"}', values: 19x30 }
      - { series: 'corten_ip_pool_addresses{namespace="a",pool="empty",state="free"}', values: 20x30 }
    alert_rule_test:
      - { alertname: CortenHasNoLeader, eval_time: 20m, exp_alerts: [] }
      - alertname: CortenHasNoLeader
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No manager is reconciling. Running servers are not affected, but nothing is built or repaired.
      - alertname: CortenCannotReachHardware
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, reason: BMCUnreachable }
            exp_annotations: { summary: 2 objects report BMCUnreachable. }
      - alertname: CortenPoolIsNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: a, pool: full }
            exp_annotations: { summary: Less than a tenth of IPPool a/full is free. }
