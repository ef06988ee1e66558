# For `promtool test rules`. tests/offline/monitoring.rs runs it, and wants a firing and a silent case per alert.
rule_files:
  - ../../charts/zimmerer/files/alerts.yaml
evaluation_interval: 1m
tests:
  - name: NoLeader fires with only a standby, and with no replica
    interval: 1m
    input_series:
      - series: karpenter_cluster_state_synced{job="zimmerer", instance="a"}
        values: 1x10 stale
      - series: karpenter_cluster_state_synced{job="zimmerer", instance="b"}
        values: 0x20 1x10 stale
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererNoLeader", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererNoLeader", alertstate="firing"})
        eval_time: 13m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererNoLeader", alertstate="firing"})
        eval_time: 18m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererNoLeader", alertstate="firing"})
        eval_time: 25m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererNoLeader", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{value: 1}]

  - name: ClusterAutoscalerRunning fires while it is there
    interval: 1m
    input_series:
      - series: zimmerer_cluster_autoscaler_pods{job="zimmerer", instance="a"}
        values: 0x10 1x10 0x10
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererClusterAutoscalerRunning", alertstate="firing"})
        eval_time: 13m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererClusterAutoscalerRunning", alertstate="firing"})
        eval_time: 18m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererClusterAutoscalerRunning", alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: PodsGetNoNode fires only if it lasts
    interval: 1m
    input_series:
      - series: karpenter_scheduler_unschedulable_pods_count{job="zimmerer", instance="a"}
        values: 3x20 0x10
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererPodsGetNoNode", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererPodsGetNoNode", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererPodsGetNoNode", alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: QuotaReached fires at the first refusal, also under a name that had no series
    interval: 1m
    input_series:
      - series: zimmerer_quota_refusals_total{job="zimmerer", instance="a", limit="server_limit"}
        values: 0x20 1x60
      - series: zimmerer_quota_refusals_total{job="zimmerer", instance="a", limit="new_limit"}
        values: _x50 1x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererQuotaReached", alertstate="firing"})
        eval_time: 19m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererQuotaReached", alertstate="firing"})
        eval_time: 22m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererQuotaReached", alertstate="firing"})
        eval_time: 45m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererQuotaReached", alertstate="firing"})
        eval_time: 52m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererQuotaReached", alertstate="firing"})
        eval_time: 75m
        exp_samples: []

  - name: QuotaReached does not fire again after a gap in scraping
    interval: 1m
    input_series:
      - series: zimmerer_quota_refusals_total{job="zimmerer", instance="a", limit="server_limit"}
        values: 0 1x10 _x30 1x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererQuotaReached", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererQuotaReached", alertstate="firing"})
        eval_time: 45m
        exp_samples: []

  - name: RequestBudgetLow fires, but not for a burst
    interval: 1m
    input_series:
      - series: zimmerer_hetzner_requests_remaining{job="zimmerer", instance="a"}
        values: 100x5 3500x10 650x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererRequestBudgetLow", alertstate="firing"})
        eval_time: 16m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererRequestBudgetLow", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{value: 1}]

  - name: HetznerRequestsFailing fires for a read-only token, and not for stock-outs
    interval: 1m
    input_series:
      - series: zimmerer_hetzner_requests_total{job="zimmerer", instance="a", method="GET", code="ok"}
        values: 0+10x90
      - series: zimmerer_hetzner_requests_total{job="zimmerer", instance="a", method="POST", code="resource_unavailable"}
        values: 0+1x30 30x60
      - series: zimmerer_hetzner_requests_total{job="zimmerer", instance="a", method="POST", code="token_readonly"}
        values: _x30 1+1x60
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererHetznerRequestsFailing", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererHetznerRequestsFailing", alertstate="firing"})
        eval_time: 70m
        exp_samples: [{value: 1}]

  - name: LaunchesFailing fires at the first failure, also of a new pool, and not for scaling down
    interval: 1m
    input_series:
      - series: karpenter_nodeclaims_disrupted_total{job="zimmerer", instance="a", nodepool="web", reason="empty"}
        values: 0+1x120
      - series: karpenter_nodeclaims_disrupted_total{job="zimmerer", instance="a", nodepool="web", reason="registration_timeout"}
        values: 0x10 1x110
      - series: karpenter_nodeclaims_disrupted_total{job="zimmerer", instance="a", nodepool="new", reason="launch_failed"}
        values: _x60 1x60
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererLaunchesFailing", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererLaunchesFailing", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererLaunchesFailing", alertstate="firing"})
        eval_time: 50m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererLaunchesFailing", alertstate="firing"})
        eval_time: 62m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererLaunchesFailing", alertstate="firing"})
        eval_time: 100m
        exp_samples: []

  - name: PoolSlowed fires, but not for a pool that has had no node yet
    interval: 1m
    input_series:
      - series: operator_nodepool_status_condition_count{job="zimmerer", instance="a", name="bad", type="NodeRegistrationHealthy", status="False"}
        values: 1x20 stale
      - series: operator_nodepool_status_condition_count{job="zimmerer", instance="a", name="good", type="NodeRegistrationHealthy", status="Unknown"}
        values: 1x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererPoolSlowed", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererPoolSlowed", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererPoolSlowed", alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: ClassNotReady fires until it is fixed
    interval: 1m
    input_series:
      - series: operator_hcloudnodeclass_status_condition_count{job="zimmerer", instance="a", name="bad", type="Ready", status="False"}
        values: 1x20 stale
      - series: operator_hcloudnodeclass_status_condition_count{job="zimmerer", instance="a", name="good", type="Ready", status="True"}
        values: 1x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererClassNotReady", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererClassNotReady", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererClassNotReady", alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: PoolNotReady fires also if it is unknown
    interval: 1m
    input_series:
      - series: operator_nodepool_status_condition_count{job="zimmerer", instance="a", name="bad", type="Ready", status="Unknown"}
        values: 1x20 stale
      - series: operator_nodepool_status_condition_count{job="zimmerer", instance="a", name="good", type="Ready", status="True"}
        values: 1x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererPoolNotReady", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererPoolNotReady", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererPoolNotReady", alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: PoolNearLimit fires, but not for a limit of zero
    interval: 1m
    input_series:
      - series: karpenter_nodepools_usage{job="zimmerer", instance="a", nodepool="web", resource_type="cpu"}
        values: 50x20 95x20
      - series: karpenter_nodepools_limit{job="zimmerer", instance="a", nodepool="web", resource_type="cpu"}
        values: 100x41
      - series: karpenter_nodepools_usage{job="zimmerer", instance="a", nodepool="closed", resource_type="cpu"}
        values: 2x41
      - series: karpenter_nodepools_limit{job="zimmerer", instance="a", nodepool="closed", resource_type="cpu"}
        values: 0x41
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererPoolNearLimit", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererPoolNearLimit", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{value: 1}]

  - name: ClusterNearLimit fires only near a cap
    interval: 1m
    input_series:
      - series: zimmerer_cluster_usage{job="zimmerer", instance="a", resource_type="nodes"}
        values: 9x20 10x20
      - series: zimmerer_cluster_limit{job="zimmerer", instance="a", resource_type="nodes"}
        values: 10x41
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererClusterNearLimit", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererClusterNearLimit", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{value: 1}]

  - name: SpendRising fires for a leap, but not for a peak that the day has seen before
    interval: 1m
    input_series:
      - series: karpenter_nodepools_cost_total{job="zimmerer", instance="a", nodepool="web"}
        values: 3x29 0.1x149 3x19 400x20
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererSpendRising", alertstate="firing"})
        eval_time: 195m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererSpendRising", alertstate="firing"})
        eval_time: 205m
        exp_samples: [{value: 1}]

  - name: RolloutHalted fires until it goes on
    interval: 1m
    input_series:
      - series: operator_nodepool_status_condition_count{job="zimmerer", instance="a", name="bad", type="RolloutHalted", status="True"}
        values: 1x20 stale
      - series: operator_nodepool_status_condition_count{job="zimmerer", instance="a", name="good", type="Ready", status="True"}
        values: 1x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererRolloutHalted", alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererRolloutHalted", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererRolloutHalted", alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: WorkloadNotReady names the workload until the halt ends
    interval: 1m
    input_series:
      - series: zimmerer_rollout_halted_workloads{job="zimmerer", instance="a", nodepool="web", workload="Deployment shop/cart"}
        values: 1x10 stale
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererWorkloadNotReady", alertstate="firing", workload="Deployment shop/cart"})
        eval_time: 2m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererWorkloadNotReady", alertstate="firing"})
        eval_time: 15m
        exp_samples: []

  - name: RolloutStuck fires, but not for a slow rollout
    interval: 1m
    input_series:
      - series: zimmerer_nodeclaims_drifted{job="zimmerer", instance="a", nodepool="stuck", reason="NodeClassDrift"}
        values: 4x400
      - series: zimmerer_nodeclaims_drifted{job="zimmerer", instance="a", nodepool="slow", reason="NodeClassDrift"}
        values: 4x400
      - series: karpenter_nodeclaims_disrupted_total{job="zimmerer", instance="a", nodepool="stuck", reason="drifted"}
        values: 0x400
      - series: karpenter_nodeclaims_disrupted_total{job="zimmerer", instance="a", nodepool="slow", reason="drifted"}
        values: 0x200 1x200
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererRolloutStuck", alertstate="firing"})
        eval_time: 350m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererRolloutStuck", alertstate="firing"})
        eval_time: 390m
        exp_samples: [{value: 1}]

  - name: TerminationStuck fires after an hour
    interval: 1m
    input_series:
      - series: operator_nodeclaim_termination_current_time_seconds{job="zimmerer", instance="a", name="web-a", nodepool="web"}
        values: 0+60x70 stale
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererTerminationStuck", alertstate="firing"})
        eval_time: 55m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererTerminationStuck", alertstate="firing"})
        eval_time: 65m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererTerminationStuck", alertstate="firing"})
        eval_time: 75m
        exp_samples: []

  - name: ServerKept fires after an hour
    interval: 1m
    input_series:
      - series: zimmerer_nodeclaims_kept{job="zimmerer", instance="a", nodepool="bad"}
        values: 1x70
      - series: zimmerer_nodeclaims_kept{job="zimmerer", instance="a", nodepool="good"}
        values: 0x70
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererServerKept", alertstate="firing"})
        eval_time: 55m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererServerKept", alertstate="firing"})
        eval_time: 65m
        exp_samples: [{value: 1}]

  - name: OrphanDeleted fires for an hour after the first
    interval: 1m
    input_series:
      - series: zimmerer_orphans_deleted_total{job="zimmerer", instance="a"}
        values: 0x10 1x80
      - series: zimmerer_orphans_deleted_total{job="zimmerer", instance="b"}
        values: 0x91
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererOrphanDeleted", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererOrphanDeleted", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertname="ZimmererOrphanDeleted", alertstate="firing"})
        eval_time: 80m
        exp_samples: []

  - name: ReconcileErrors fires, but not for one error
    interval: 1m
    input_series:
      - series: controller_runtime_reconcile_errors_total{job="zimmerer", instance="a", controller="nodepool"}
        values: 0x3 1x60
      - series: controller_runtime_reconcile_errors_total{job="zimmerer", instance="a", controller="nodeclaim"}
        values: 0x30 1+1x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="ZimmererReconcileErrors", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count(ALERTS{alertname="ZimmererReconcileErrors", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{value: 1}]
