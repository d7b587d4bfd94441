groups:
  - name: corten
    rules:
      - alert: CortenHasNoLeader
        expr: max(corten_leader) == 0 or absent(corten_leader)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No manager is reconciling. Running servers are not affected, but nothing is built or repaired.
      - alert: CortenObjectsAreStuck
        expr: sum by (kind, reason) (corten_objects{reason!~"Ready|Paused|Sleeping"}) > 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: A {{ $labels.kind }} has been in {{ $labels.reason }} for two hours. Its Ready condition has the cure.
      - alert: CortenCannotReachHardware
        expr: sum by (reason) (corten_objects{reason=~"BMC.*|MaasUnreachable|MaasUnauthorized|DataStoreUnreachable"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} objects report {{ $labels.reason }}."
      - alert: CortenAwaitsConsent
        expr: sum(corten_objects{reason="ConsentNeeded"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A host is asking whether it may erase something.
      - alert: CortenPoolIsNearlyFull
        expr: >-
          sum by (namespace, pool) (corten_ip_pool_addresses{state="free"})
          / sum by (namespace, pool) (corten_ip_pool_addresses) < 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Less than a tenth of IPPool {{ $labels.namespace }}/{{ $labels.pool }} is free.
