# promtool test rules deploy/helm/rules.test.yaml
rule_files: [podhold/files/rules.yaml]
tests:
  - interval: 1m
    input_series:
      - series: podhold_stuck_pods{node="worker-7", cause="held"}
        values: 0 2x10
      # It clears within kubelet's next retry.
      - series: podhold_stuck_pods{node="worker-8", cause="held"}
        values: 0 1 1 1 0x7
      - series: podhold_node_blocking_findings{node="worker-7", cause="held"}
        values: 0 1x10
    alert_rule_test:
      - eval_time: 8m
        alertname: NodeTeardownStuck
        exp_alerts:
          - exp_labels: {severity: warning, node: worker-7, cause: held}
            exp_annotations:
              summary: A teardown is stuck, and belongs to no known pod
              description: >-
                held blocks on worker-7, such as on a volume that cannot be unstaged.
                `kubectl podhold why --node NODE` says what to do.
      - eval_time: 4m
        alertname: PodTeardownStuck
      - eval_time: 8m
        alertname: PodTeardownStuck
        exp_alerts:
          - exp_labels: {severity: warning, node: worker-7, cause: held}
            exp_annotations:
              summary: A pod's teardown is stuck
              description: held blocks 2 pod(s) on worker-7. `kubectl podhold why -A` says which, and what to do.
