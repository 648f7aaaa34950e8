# Alert rules for Prometheus. docs/metrics.md describes them, and tests.yml tests them.
groups:
  - name: paceline
    rules:
      - alert: PacelineNotReady
        expr: paceline_ready == 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.controller }} is not ready. /readyz says why."

      - alert: PacelineSourceBlind
        expr: paceline_source_blind_seconds > 120
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.controller }} hears of no changes to {{ $labels.source }}. `paceline status` says why."

      - alert: PacelineKeysStarved
        expr: paceline_starved_keys > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Every worker of {{ $labels.controller }} is taken. `paceline status` names the stuck runs."

      - alert: PacelineRunsFailing
        expr: |
          rate(controller_runtime_reconcile_errors_total[5m])
            / sum without (outcome) (rate(paceline_runs_total[5m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Most runs of {{ $labels.controller }} fail. `paceline top` shows the errors."

      # Counting at least ten keys lets a controller with one or two poll them often.
      - alert: PacelineHotLoop
        expr: |
          sum without (outcome) (rate(paceline_runs_total[5m]))
            / clamp_min(paceline_tracked_keys, 10) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.controller }} runs its keys over and over. `paceline top` shows which."

      # `and` leaves out the controller-runtime controllers that have the same metric.
      - alert: PacelineBacklog
        expr: |
          histogram_quantile(0.9, sum without (name) (rate(workqueue_queue_duration_seconds_bucket[10m]))) > 100
            and paceline_ready == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Due keys of {{ $labels.controller }} wait for minutes. Look at its workers and its limit."

      - alert: PacelineRunStuck
        expr: max without (name) (workqueue_longest_running_processor_seconds) > 900 and paceline_ready
        labels: { severity: warning }
        annotations:
          summary: "A run of {{ $labels.controller }} has gone on for 15 minutes. Set `timeout` in its policy file."

      - alert: PacelineKeysGaveUp
        expr: paceline_keys{state="gave_up"} > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Keys of {{ $labels.controller }} are failing, and wait for an event or `paceline release`."

      - alert: PacelinePolicyFaulting
        expr: |
          rate(paceline_policy_fallbacks_total{role!="shadow"}[5m])
            / rate(paceline_policy_decisions_total[5m]) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.slot }} policy of {{ $labels.owner }} faults. `paceline status` shows how."

      - alert: PacelineChangeRejected
        expr: increase(paceline_swap_rejections_total[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.controller }} refused a change of policy. `paceline status` says why."

      - alert: PacelineRolledBack
        expr: increase(paceline_automatic_rollbacks_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.controller }} rolled back a faulting policy. `paceline status` says why."

      - alert: PacelineQuotaSaturated
        expr: paceline_quota_waiting > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Callers have been in line for the quota {{ $labels.quota }} for 30 minutes."

      - alert: PacelineQuotaStoreAway
        expr: paceline_quota_store_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The quota {{ $labels.quota }} has lost its store, and has only its local share."

      - alert: PacelinePoolUnhealthy
        expr: paceline_pool_panic == 1 or paceline_pool_usable_members == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The pool {{ $labels.pool }} has too few healthy members. `paceline status` lists them."
