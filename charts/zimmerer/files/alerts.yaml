# Prometheus rules for zimmerer, scraped as the job "zimmerer".
#
# increase() misses the value that a new series starts with. In rules where a single event matters, the part with
# `unless` therefore catches a series that is new and already above zero.
groups:
  - name: zimmerer
    rules:
      - alert: ZimmererNoLeader
        expr: absent(karpenter_cluster_state_synced{job="zimmerer"} == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: zimmerer has no active leader, so no node is launched or removed. Read the logs of its pods.
          description: It may be down, unable to get its Lease, unable to read the cluster or Hetzner, or not being scraped.

      - alert: ZimmererClusterAutoscalerRunning
        expr: max(zimmerer_cluster_autoscaler_pods{job="zimmerer"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: cluster-autoscaler is running, and can delete zimmerer's servers. Turn it off in your installer.
          description: Voluntary disruption is paused meanwhile. Installers start it again when they are applied.

      - alert: ZimmererPodsGetNoNode
        expr: max(karpenter_scheduler_unschedulable_pods_count{job="zimmerer"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: No node can be launched for {{ $value }} pods. Read their FailedScheduling events.
          description: For each pool, the events name the requirement, limit, quota or sold-out server type that is in the way.

      - alert: ZimmererQuotaReached
        expr: |
          sum by (limit) (increase(zimmerer_quota_refusals_total{job="zimmerer"}[15m])) > 0
          or
          sum by (limit) (
            zimmerer_quota_refusals_total{job="zimmerer"}
            unless last_over_time(zimmerer_quota_refusals_total{job="zimmerer"}[1d] offset 15m)
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: The Hetzner quota {{ $labels.limit }} is reached. Ask Hetzner to raise it, or delete what is unused.
          description: Hetzner refused to create a server in the last 15 minutes.

      - alert: ZimmererRequestBudgetLow
        # By default, zimmerer slows its refreshes when 700 requests are left, and its launches when 600 are left.
        expr: min(zimmerer_hetzner_requests_remaining{job="zimmerer"}) < 750
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The Hetzner project has {{ $value }} requests left. Find the client that uses them up.
          description: Launches are slowing down. All clients of the project share the limit, including the CSI driver.

      - alert: ZimmererHetznerRequestsFailing
        expr: |
          sum by (method) (increase(zimmerer_hetzner_requests_total{
            job="zimmerer", code!~"ok|not_found|resource_unavailable|resource_limit_exceeded|placement_.*"
          }[15m]))
          / sum by (method) (increase(zimmerer_hetzner_requests_total{job="zimmerer"}[15m])) > 0.5
        for: 20m
        labels:
          severity: critical
        annotations:
          summary: Most {{ $labels.method }} requests to Hetzner fail. Check the token and Hetzner's status page.
          description: The token must be valid and allowed to write. zimmerer's log has Hetzner's answers.

      - alert: ZimmererLaunchesFailing
        expr: |
          sum by (nodepool, reason) (
            increase(karpenter_nodeclaims_disrupted_total{job="zimmerer", reason=~"launch_failed|.*_timeout"}[30m])
          ) > 0
          or
          sum by (nodepool, reason) (
            karpenter_nodeclaims_disrupted_total{job="zimmerer", reason=~"launch_failed|.*_timeout"}
            unless last_over_time(karpenter_nodeclaims_disrupted_total{job="zimmerer"}[1d] offset 30m)
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: A launch in NodePool {{ $labels.nodepool }} ended in {{ $labels.reason }}. Read the events of its NodeClaims.
          description: If a server did not join, check the class's user data, and check that servers can reach the API server.

      - alert: ZimmererPoolSlowed
        expr: |
          max by (name) (
            operator_nodepool_status_condition_count{job="zimmerer", type="NodeRegistrationHealthy", status="False"}
          )
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Launches in NodePool {{ $labels.name }} keep failing. Run kubectl describe nodepool {{ $labels.name }}.
          description: The pool launches one server at a time until one joins, or until you edit the pool or its class.

      - alert: ZimmererClassNotReady
        expr: max by (name) (operator_hcloudnodeclass_status_condition_count{job="zimmerer", type="Ready", status!="True"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A class is not ready. Run kubectl describe hcloudnodeclass {{ $labels.name }} and fix what it names.
          description: No server is launched from this class. Its existing nodes keep running.

      - alert: ZimmererPoolNotReady
        expr: max by (name) (operator_nodepool_status_condition_count{job="zimmerer", type="Ready", status!="True"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A pool is not ready. Run kubectl describe nodepool {{ $labels.name }} and fix what it names.
          description: No node is launched in this pool. Its existing nodes keep running.

      - alert: ZimmererPoolNearLimit
        expr: |
          max by (nodepool, resource_type) (
            karpenter_nodepools_usage{job="zimmerer"} / (karpenter_nodepools_limit{job="zimmerer"} > 0)
          ) > 0.9
        for: 15m
        labels:
          severity: info
        annotations:
          summary: NodePool {{ $labels.nodepool }} is near its limit of {{ $labels.resource_type }}. Raise spec.limits if it should grow.
          description: It uses {{ $value | humanizePercentage }} of the limit.

      - alert: ZimmererClusterNearLimit
        expr: |
          max by (resource_type) (zimmerer_cluster_usage{job="zimmerer"} / (zimmerer_cluster_limit{job="zimmerer"} > 0)) > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The cluster is near its cap of {{ $labels.resource_type }}. Raise MAX_MONTHLY_COST or MAX_NODES_TOTAL if it should grow.
          description: It uses {{ $value | humanizePercentage }} of the cap. At the cap, pods stay pending and no node can be replaced.

      - alert: ZimmererSpendRising
        expr: |
          sum(max by (nodepool) (karpenter_nodepools_cost_total{job="zimmerer"}))
          > 2 * (
            sum(max by (nodepool) (max_over_time(karpenter_nodepools_cost_total{job="zimmerer"}[1d] offset 1h))) or vector(0)
          ) + 0.25
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The servers cost more than twice as much as at any time in the day before. Check zimmerer status for a mistake.
          description: They cost {{ $value | humanize }} an hour, and Hetzner bills every started hour.

      - alert: ZimmererRolloutHalted
        expr: max by (name) (operator_nodepool_status_condition_count{job="zimmerer", type="RolloutHalted", status="True"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The rollout of NodePool {{ $labels.name }} is halted. Fix or revert the last edit.
          description: The drifted nodes keep running. The pool's condition RolloutHalted gives the cause.

      - alert: ZimmererWorkloadNotReady
        expr: max by (nodepool, workload) (zimmerer_rollout_halted_workloads{job="zimmerer"})
        labels:
          severity: critical
        annotations:
          summary: Pods of {{ $labels.workload }} did not become Ready after they were moved. Fix the cause or revert the last edit.
          description: NodePool {{ $labels.nodepool }} moves no more pods until they are Ready, or you run zimmerer rollout resume.

      - alert: ZimmererRolloutStuck
        expr: |
          sum by (nodepool) (zimmerer_nodeclaims_drifted{job="zimmerer"}) > 0
          unless
          sum by (nodepool) (increase(karpenter_nodeclaims_disrupted_total{job="zimmerer", reason="drifted"}[15m])) > 0
        for: 6h
        labels:
          severity: info
        annotations:
          summary: NodePool {{ $labels.nodepool }} has replaced no drifted node for 6 hours. Run zimmerer status to see why.
          description: A budget, a PodDisruptionBudget, a do-not-disrupt annotation or a paused rollout may be blocking it.

      - alert: ZimmererTerminationStuck
        expr: max by (nodepool, name) (operator_nodeclaim_termination_current_time_seconds{job="zimmerer"}) > 3600
        labels:
          severity: warning
        annotations:
          summary: A node has been terminating for over an hour. Run kubectl describe nodeclaim {{ $labels.name }}.
          description: Its server is still billed. A pod's eviction may be blocked, or the server may have delete protection.

      - alert: ZimmererServerKept
        expr: max by (nodepool) (zimmerer_nodeclaims_kept{job="zimmerer"}) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: A failed server of NodePool {{ $labels.nodepool }} is kept for inspection. Delete its NodeClaim when you are done.
          description: Hetzner bills the server until you do.

      - alert: ZimmererOrphanDeleted
        expr: sum(increase(zimmerer_orphans_deleted_total{job="zimmerer"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: A server with this cluster's labels had no NodeClaim and no Node, and was deleted. Find it in zimmerer's log.
          description: Check that no other cluster in the Hetzner project uses the same cluster name.

      - alert: ZimmererReconcileErrors
        expr: sum by (controller) (increase(controller_runtime_reconcile_errors_total{job="zimmerer"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The controller {{ $labels.controller }} keeps failing. Read the warnings in the leader's log.
          description: Each warning names the object and the error. Conflicts with other writers are not counted.
