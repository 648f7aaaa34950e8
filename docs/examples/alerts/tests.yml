# Run with `promtool test rules tests.yml`. Each alert stays quiet at first, and then fires for "bad" alone.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: PacelineNotReady, and a slow start is no alert
    interval: 1m
    input_series:
      - { series: 'paceline_ready{controller="bad"}', values: 0x40 }
      - { series: 'paceline_ready{controller="good"}', values: 0x10 1x29 }
    alert_rule_test:
      - { alertname: PacelineNotReady, eval_time: 14m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="PacelineNotReady",alertstate="firing"})
        eval_time: 16m
        exp_samples: [{ labels: '{controller="bad"}', value: 1 }]

  - name: PacelineSourceBlind, and a reconnection is no alert
    interval: 1m
    input_series:
      - { series: 'paceline_source_blind_seconds{controller="bad",source="pods"}', values: 0+60x10 }
      - { series: 'paceline_source_blind_seconds{controller="good",source="pods"}', values: 0 0 20 80 0x7 }
    alert_rule_test:
      - { alertname: PacelineSourceBlind, eval_time: 2m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="PacelineSourceBlind",alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{controller="bad"}', value: 1 }]

  - name: PacelineKeysStarved, and a backlog that clears is no alert
    interval: 1m
    input_series:
      - { series: 'paceline_starved_keys{controller="bad"}', values: 2x10 }
      - { series: 'paceline_starved_keys{controller="good"}', values: 900x3 0x7 }
    alert_rule_test:
      - { alertname: PacelineKeysStarved, eval_time: 4m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="PacelineKeysStarved",alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{controller="bad"}', value: 1 }]

  - name: PacelineRunsFailing, and a few failures are no alert
    interval: 1m
    input_series:
      - { series: 'controller_runtime_reconcile_errors_total{controller="bad"}', values: 0+9x40 }
      - { series: 'controller_runtime_reconcile_errors_total{controller="good"}', values: 0+1x40 }
      - { series: 'paceline_runs_total{controller="bad",outcome="failed"}', values: 0+9x40 }
      - { series: 'paceline_runs_total{controller="good",outcome="failed"}', values: 0+1x40 }
      - { series: 'paceline_runs_total{controller="bad",outcome="succeeded"}', values: 0+1x40 }
      - { series: 'paceline_runs_total{controller="good",outcome="succeeded"}', values: 0+9x40 }
    alert_rule_test:
      - { alertname: PacelineRunsFailing, eval_time: 14m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="PacelineRunsFailing",alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{controller="bad"}', value: 1 }]

  - name: PacelineHotLoop, and as many runs over many keys are no alert
    interval: 1m
    input_series:
      - { series: 'paceline_runs_total{controller="bad",outcome="succeeded"}', values: 0+600x40 }
      - { series: 'paceline_runs_total{controller="good",outcome="succeeded"}', values: 0+600x40 }
      - { series: 'paceline_tracked_keys{controller="bad"}', values: 3x40 }
      - { series: 'paceline_tracked_keys{controller="good"}', values: 5000x40 }
    alert_rule_test:
      - { alertname: PacelineHotLoop, eval_time: 14m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="PacelineHotLoop",alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{controller="bad"}', value: 1 }]

  - name: PacelineBacklog, and short waits are no alert
    interval: 1m
    input_series:
      - { series: 'workqueue_queue_duration_seconds_bucket{controller="bad",name="n",le="100"}', values: 0+1x40 }
      - { series: 'workqueue_queue_duration_seconds_bucket{controller="good",name="n",le="100"}', values: 0+10x40 }
      - { series: 'workqueue_queue_duration_seconds_bucket{controller="bad",name="n",le="1000"}', values: 0+10x40 }
      - { series: 'workqueue_queue_duration_seconds_bucket{controller="good",name="n",le="1000"}', values: 0+10x40 }
      - { series: 'workqueue_queue_duration_seconds_bucket{controller="bad",name="n",le="+Inf"}', values: 0+10x40 }
      - { series: 'workqueue_queue_duration_seconds_bucket{controller="good",name="n",le="+Inf"}', values: 0+10x40 }
      - { series: 'paceline_ready{controller="bad"}', values: 1x40 }
      - { series: 'paceline_ready{controller="good"}', values: 1x40 }
    alert_rule_test:
      - { alertname: PacelineBacklog, eval_time: 14m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="PacelineBacklog",alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{controller="bad"}', value: 1 }]

  - name: PacelineRunStuck, and a run of a minute is no alert
    interval: 1m
    input_series:
      - { series: 'workqueue_longest_running_processor_seconds{controller="bad",name="n"}', values: 0+60x40 }
      - { series: 'workqueue_longest_running_processor_seconds{controller="good",name="n"}', values: 60x40 }
      - { series: 'paceline_ready{controller="bad"}', values: 1x40 }
      - { series: 'paceline_ready{controller="good"}', values: 1x40 }
    alert_rule_test:
      - { alertname: PacelineRunStuck, eval_time: 14m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="PacelineRunStuck",alertstate="firing"})
        eval_time: 16m
        exp_samples: [{ labels: '{controller="bad"}', value: 1 }]

  - name: PacelineKeysGaveUp, and keys that back off are no alert
    interval: 1m
    input_series:
      - { series: 'paceline_keys{controller="bad",state="gave_up"}', values: 2x40 }
      - { series: 'paceline_keys{controller="good",state="gave_up"}', values: 0x40 }
      - { series: 'paceline_keys{controller="good",state="backing_off"}', values: 9x40 }
    alert_rule_test:
      - { alertname: PacelineKeysGaveUp, eval_time: 29m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="PacelineKeysGaveUp",alertstate="firing"})
        eval_time: 31m
        exp_samples: [{ labels: '{controller="bad"}', value: 1 }]

  - name: PacelinePolicyFaulting, and a shadow's faults are no alert
    interval: 1m
    input_series:
      - { series: 'paceline_policy_fallbacks_total{owner="bad",slot="limit",role="active"}', values: 0+5x40 }
      - { series: 'paceline_policy_decisions_total{owner="bad",slot="limit",role="active"}', values: 0+100x40 }
      - { series: 'paceline_policy_fallbacks_total{owner="good",slot="limit",role="shadow"}', values: 0+5x40 }
      - { series: 'paceline_policy_decisions_total{owner="good",slot="limit",role="shadow"}', values: 0+100x40 }
    alert_rule_test:
      - { alertname: PacelinePolicyFaulting, eval_time: 4m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (owner) (ALERTS{alertname="PacelinePolicyFaulting",alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{owner="bad"}', value: 1 }]

  - name: PacelineChangeRejected, and an old rejection is no alert
    interval: 1m
    input_series:
      - { series: 'paceline_swap_rejections_total{controller="bad"}', values: 0x9 1x30 }
      - { series: 'paceline_swap_rejections_total{controller="good"}', values: 3x40 }
    alert_rule_test:
      - { alertname: PacelineChangeRejected, eval_time: 9m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="PacelineChangeRejected",alertstate="firing"})
        eval_time: 11m
        exp_samples: [{ labels: '{controller="bad"}', value: 1 }]

  - name: PacelineRolledBack, and an old rollback is no alert
    interval: 1m
    input_series:
      - { series: 'paceline_automatic_rollbacks_total{controller="bad"}', values: 0x9 1x30 }
      - { series: 'paceline_automatic_rollbacks_total{controller="good"}', values: 1x40 }
    alert_rule_test:
      - { alertname: PacelineRolledBack, eval_time: 9m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="PacelineRolledBack",alertstate="firing"})
        eval_time: 11m
        exp_samples: [{ labels: '{controller="bad"}', value: 1 }]

  - name: PacelineQuotaSaturated, and a line that empties is no alert
    interval: 1m
    input_series:
      - { series: 'paceline_quota_waiting{quota="bad"}', values: 7x40 }
      - { series: 'paceline_quota_waiting{quota="good"}', values: 7x19 0 7x19 }
    alert_rule_test:
      - { alertname: PacelineQuotaSaturated, eval_time: 29m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (quota) (ALERTS{alertname="PacelineQuotaSaturated",alertstate="firing"})
        eval_time: 31m
        exp_samples: [{ labels: '{quota="bad"}', value: 1 }]

  - name: PacelineQuotaStoreAway, and a short absence is no alert
    interval: 1m
    input_series:
      - { series: 'paceline_quota_store_up{quota="bad"}', values: 0x40 }
      - { series: 'paceline_quota_store_up{quota="good"}', values: 0x2 1x37 }
    alert_rule_test:
      - { alertname: PacelineQuotaStoreAway, eval_time: 4m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (quota) (ALERTS{alertname="PacelineQuotaStoreAway",alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{quota="bad"}', value: 1 }]

  - name: PacelinePoolUnhealthy, and one usable member is no alert
    interval: 1m
    input_series:
      - { series: 'paceline_pool_panic{pool="bad"}', values: 1x40 }
      - { series: 'paceline_pool_panic{pool="good"}', values: 0x40 }
      - { series: 'paceline_pool_usable_members{pool="bad"}', values: 3x40 }
      - { series: 'paceline_pool_usable_members{pool="good"}', values: 1x40 }
    alert_rule_test:
      - { alertname: PacelinePoolUnhealthy, eval_time: 1m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (pool) (ALERTS{alertname="PacelinePoolUnhealthy",alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{pool="bad"}', value: 1 }]
