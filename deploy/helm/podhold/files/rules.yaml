groups:
  - name: podhold
    rules:
      - alert: PodTeardownStuck
        expr: podhold_stuck_pods > 0
        # kubelet retries a volume every 122 s, so this is two retries after a holder has let go.
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod's teardown is stuck
          description: >-
            {{ $labels.cause }} blocks {{ $value }} pod(s) on {{ or $labels.node $labels.instance }}.
            `kubectl podhold why -A` says which, and what to do.
      - alert: NodeTeardownStuck
        expr: podhold_node_blocking_findings > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A teardown is stuck, and belongs to no known pod
          description: >-
            {{ $labels.cause }} blocks on {{ or $labels.node $labels.instance }}, such as on a volume that cannot be unstaged.
            `kubectl podhold why --node NODE` says what to do.
      - alert: PodholdNotTracing
        expr: podhold_probes_attached == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: podhold has no probes attached
          description: >-
            Teardowns on {{ or $labels.node $labels.instance }} are not timed. `podhold doctor` there says why.
      - alert: PodholdLosingEvents
        expr: sum without (where) (increase(podhold_lost_events_total[10m])) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: podhold keeps losing kernel events
          description: Timings from {{ or $labels.node $labels.instance }} may be incomplete.
      - alert: PodholdHistoryStopped
        expr: podhold_history_writable == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: podhold cannot write its history
          description: The disk of {{ or $labels.node $labels.instance }} is full or read-only. Tracing goes on.
      - alert: PodholdDroppingSpans
        expr: increase(podhold_otlp_dropped_spans_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: podhold's traces do not reach the collector
          description: Spans from {{ or $labels.node $labels.instance }} are dropped ({{ $labels.reason }}).
