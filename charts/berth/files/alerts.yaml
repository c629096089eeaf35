groups:
  - name: berth
    rules:
      # Prometheus gives `namespace` and `pod` to the target, so Berth exports them under other names.
      # topk keeps one series for a volume while two replicas report it, as the leader changes.
      # Each alert that joins this has an `or`, so that it fires without it too.
      - record: volume:berth_volume_info:owner
        expr: >-
          max by (volume, namespace, claim, pod) (label_replace(label_replace(
          topk by (volume) (1, berth_volume_info),
          "namespace", "$1", "claim_namespace", "(.*)"), "pod", "$1", "using_pod", "(.*)"))
      - alert: BerthNoLeader
        expr: >-
          absent(berth_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Berth replica leads.
          runbook: docs/operations.md#berthnoleader
      - alert: BerthStandingDown
        expr: >-
          max(berth_standing_down) == 1
        labels: {severity: critical}
        annotations:
          summary: Another program changes what Berth owns, so Berth does nothing.
          runbook: docs/operations.md#berthstandingdown
      - alert: BerthCacheStale
        expr: >-
          max by (kind) (berth_cache_age_seconds) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A Berth replica cannot list and watch, so it misses new pods and detaches nothing.
          runbook: docs/operations.md#berthcachestale
      - alert: BerthDriverLeaseNotHeld
        expr: >-
          max by (driver) (berth_driver_lease_held) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Another attacher holds the driver's lease, so Berth neither attaches nor repairs its volumes.
          runbook: docs/operations.md#berthdriverleasenotheld
      - alert: BerthCloudUnreachable
        expr: >-
          min by (driver, namespace, pod) (berth_cloud_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A Berth replica cannot read from the cloud, so it cannot attach or verify disks.
          runbook: docs/operations.md#berthcloudunreachable
      - alert: BerthVerificationStale
        expr: >-
          time() - max by (driver) (berth_last_verification_timestamp_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No verification has covered every machine for a quarter of an hour.
          runbook: docs/operations.md#berthverificationstale
      - alert: BerthVolumeDown
        expr: >-
          (max by (volume, node) (berth_volume_outage_seconds{cause="node-down"}) > 180)
          * on (volume) group_left (namespace, claim, pod) volume:berth_volume_info:owner
          or on (volume) max by (volume, node) (berth_volume_outage_seconds{cause="node-down"}) > 180
        labels: {severity: critical}
        annotations:
          summary: A pod cannot use its volume, because its node is down.
          runbook: docs/operations.md#berthvolumedown
      - alert: BerthVolumeHeld
        expr: >-
          (max by (volume, node, reason) (berth_stuck_operation_seconds{reason=~"still-mounted|on-former-machine"}) > 300)
          * on (volume) group_left (namespace, claim, pod) volume:berth_volume_info:owner
          or on (volume) max by (volume, node, reason) (berth_stuck_operation_seconds{reason=~"still-mounted|on-former-machine"}) > 300
        labels: {severity: critical}
        annotations:
          summary: A disk that may still be mounted is held on its machine.
          runbook: docs/operations.md#berthvolumeheld
      - alert: BerthOperationStuck
        expr: >-
          (max by (volume, node, operation) (berth_stuck_operation_seconds{reason!~"still-mounted|on-former-machine|paused|node-unmanaged|disagreement"}) > 600)
          * on (volume) group_left (namespace, claim, pod) volume:berth_volume_info:owner
          or on (volume) max by (volume, node, operation) (berth_stuck_operation_seconds{reason!~"still-mounted|on-former-machine|paused|node-unmanaged|disagreement"}) > 600
        labels: {severity: warning}
        annotations:
          summary: An attach or a detach has not ended for ten minutes.
          runbook: docs/operations.md#berthoperationstuck
      - alert: BerthPodNeedsRestart
        expr: >-
          (max by (volume, node) (berth_volume_outage_seconds{cause="disk-lost"}))
          * on (volume) group_left (namespace, claim, pod) volume:berth_volume_info:owner
          or on (volume) max by (volume, node) (berth_volume_outage_seconds{cause="disk-lost"})
          or on () (max(berth_pods_needing_restart) > 0 or sum(berth_waiting_volumes{reason="disagreement"}) > 0)
        labels: {severity: critical}
        annotations:
          summary: A pod's disk vanished or moved in the cloud.
          runbook: docs/operations.md#berthpodneedsrestart
      - alert: BerthRepairLimitReached
        expr: >-
          sum(berth_waiting_volumes{reason="repair-limit"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Something keeps detaching a disk, and Berth has stopped attaching it again.
          runbook: docs/operations.md#berthrepairlimitreached
      - alert: BerthForcedNodesLimitReached
        expr: >-
          max(berth_fences_held) > 0 or sum(berth_waiting_volumes{reason="forced-limit"}) > 0
        labels: {severity: critical}
        annotations:
          summary: More nodes failed than --max-forced-nodes allows Berth to force.
          runbook: docs/operations.md#berthforcednodeslimitreached
      - alert: BerthForcedDetach
        expr: >-
          sum by (reason) (increase(attach_detach_controller_attachdetach_controller_forced_detaches[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Berth has detached a disk without waiting for its unmount.
          runbook: docs/operations.md#berthforceddetach
      - alert: BerthNodeFenced
        expr: >-
          max(berth_fenced_nodes) > 0 or sum(increase(berth_fences_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Berth has tainted a node out-of-service, because its machine is stopped.
          runbook: docs/operations.md#berthnodefenced
      - alert: BerthForceDetachLeftBehind
        expr: >-
          (max by (volume, node) (berth_override{kind="force-detach"}))
          * on (volume) group_left (namespace, claim) volume:berth_volume_info:owner
          or on (volume) max by (volume, node) (berth_override{kind="force-detach"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A volume still has berth/force-detach, so its next detach from that node waits for no unmount.
          runbook: docs/operations.md#berthforcedetachleftbehind
      - alert: BerthPausedForLong
        expr: >-
          (max by (volume, node) (berth_override{kind="paused"}))
          * on (volume) group_left (namespace, claim) volume:berth_volume_info:owner
          or on (volume) max by (volume, node) (berth_override{kind="paused"})
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: A volume or a node is still paused, so Berth changes nothing there.
          runbook: docs/operations.md#berthpausedforlong
      - alert: BerthDanglingVolume
        expr: >-
          max by (driver) (berth_dangling_volumes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A volume's disk is on a node where no VolumeAttachment records it.
          runbook: docs/operations.md#berthdanglingvolume
      - alert: BerthCloudThrottled
        expr: >-
          sum by (cloud) (rate(berth_cloud_calls_total{result="throttled"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cloud has been throttling Berth for a quarter of an hour.
          runbook: docs/operations.md#berthcloudthrottled
      - alert: BerthMostNodesSilent
        expr: >-
          max(berth_silent_nodes > 0 and berth_silent_nodes >= berth_heard_nodes)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: At least half of the nodes are silent, so Berth powers no machine off.
          runbook: docs/operations.md#berthmostnodessilent
      - alert: BerthMachinePoweredOff
        expr: >-
          max(berth_powered_off_nodes) > 0 or sum(increase(berth_recovery_acts_total{act="power-off"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Berth has powered off a machine that no longer answered.
          runbook: docs/operations.md#berthmachinepoweredoff
      - alert: BerthRecoveryHeld
        expr: >-
          sum by (part, reason) (berth_recovery_waiting_nodes{reason!~"paused|not-silent-long-enough|unmounting"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Recovery cannot end a pod's outage by itself.
          runbook: docs/operations.md#berthrecoveryheld
      - alert: BerthPodRestarted
        expr: >-
          sum(increase(berth_recovery_acts_total{act="restart-pod"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Berth has replaced a pod whose disk vanished or moved while it was mounted.
          runbook: docs/operations.md#berthpodrestarted
      - alert: BerthPodRestartTimedOut
        expr: >-
          sum(increase(berth_recovery_acts_total{act="restart-timeout"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: A node did not unmount a dead mount, so its next pod may get it.
          runbook: docs/operations.md#berthpodrestarttimedout
