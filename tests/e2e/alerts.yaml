# For `promtool test rules`: each alert fires on its own input, and is quiet on a near miss.
rule_files: [../../charts/berth/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'berth_leader', values: '0x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Berth replica leads.
              runbook: docs/operations.md#berthnoleader
  - interval: 1m
    input_series:
      - {series: 'berth_leader', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthNoLeader
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_standing_down', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthStandingDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Another program changes what Berth owns, so Berth does nothing.
              runbook: docs/operations.md#berthstandingdown
  - interval: 1m
    input_series:
      - {series: 'berth_standing_down', values: '0x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthStandingDown
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_cache_age_seconds{kind="Pod"}', values: '0+60x60'}
      - {series: 'berth_cache_age_seconds{kind="Node"}', values: '10x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthCacheStale
        exp_alerts:
          - exp_labels: {severity: critical, kind: Pod}
            exp_annotations:
              summary: A Berth replica cannot list and watch, so it misses new pods and detaches nothing.
              runbook: docs/operations.md#berthcachestale
  - interval: 1m
    input_series:
      - {series: 'berth_driver_lease_held{driver="d"}', values: '0x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthDriverLeaseNotHeld
        exp_alerts:
          - exp_labels: {severity: warning, driver: d}
            exp_annotations:
              summary: Another attacher holds the driver's lease, so Berth neither attaches nor repairs its volumes.
              runbook: docs/operations.md#berthdriverleasenotheld
  - interval: 1m
    input_series:
      - {series: 'berth_driver_lease_held{driver="d",pod="a"}', values: '0x60'}
      - {series: 'berth_driver_lease_held{driver="d",pod="b"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthDriverLeaseNotHeld
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_last_verification_timestamp_seconds{driver="d"}', values: '0x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthVerificationStale
        exp_alerts:
          - exp_labels: {severity: warning, driver: d}
            exp_annotations:
              summary: No verification has covered every machine for a quarter of an hour.
              runbook: docs/operations.md#berthverificationstale
  - interval: 1m
    input_series:
      - {series: 'berth_last_verification_timestamp_seconds{driver="d"}', values: '0+60x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthVerificationStale
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_stuck_operation_seconds{volume="v",node="n",reason="still-mounted"}', values: '0+60x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthVolumeHeld
        exp_alerts:
          - exp_labels: {severity: critical, volume: v, node: n, reason: still-mounted}
            exp_annotations:
              summary: A disk that may still be mounted is held on its machine.
              runbook: docs/operations.md#berthvolumeheld
  - interval: 1m
    input_series:
      - {series: 'berth_stuck_operation_seconds{volume="v",node="n",reason="still-mounted"}', values: '60x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthVolumeHeld
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_stuck_operation_seconds{volume="v",node="n",operation="attach",reason="refused"}', values: '0+60x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthOperationStuck
        exp_alerts:
          - exp_labels: {severity: warning, volume: v, node: n, operation: attach}
            exp_annotations:
              summary: An attach or a detach has not ended for ten minutes.
              runbook: docs/operations.md#berthoperationstuck
  - interval: 1m
    input_series:
      - {series: 'berth_stuck_operation_seconds{volume="v",node="n",operation="attach",reason="paused"}', values: '0+60x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthOperationStuck
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_pods_needing_restart', values: '0x60'}
      - {series: 'berth_waiting_volumes{reason="disagreement"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthPodNeedsRestart
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A pod's disk vanished or moved in the cloud.
              runbook: docs/operations.md#berthpodneedsrestart
  - interval: 1m
    input_series:
      - {series: 'berth_pods_needing_restart', values: '0x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthPodNeedsRestart
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_waiting_volumes{reason="repair-limit"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthRepairLimitReached
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Something keeps detaching a disk, and Berth has stopped attaching it again.
              runbook: docs/operations.md#berthrepairlimitreached
  - interval: 1m
    input_series:
      - {series: 'berth_waiting_volumes{reason="attaching"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthRepairLimitReached
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_fences_held', values: '2x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthForcedNodesLimitReached
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: More nodes failed than --max-forced-nodes allows Berth to force.
              runbook: docs/operations.md#berthforcednodeslimitreached
  - interval: 1m
    input_series:
      - {series: 'berth_fences_held', values: '0x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthForcedNodesLimitReached
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_dangling_volumes{driver="d"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthDanglingVolume
        exp_alerts:
          - exp_labels: {severity: warning, driver: d}
            exp_annotations:
              summary: A volume's disk is on a node where no VolumeAttachment records it.
              runbook: docs/operations.md#berthdanglingvolume
  - interval: 1m
    input_series:
      - {series: 'berth_dangling_volumes{driver="d"}', values: '0x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthDanglingVolume
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_cloud_calls_total{cloud="c",result="throttled"}', values: '0+1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthCloudThrottled
        exp_alerts:
          - exp_labels: {severity: warning, cloud: c}
            exp_annotations:
              summary: The cloud has been throttling Berth for a quarter of an hour.
              runbook: docs/operations.md#berthcloudthrottled
  - interval: 1m
    input_series:
      - {series: 'berth_cloud_calls_total{cloud="c",result="throttled"}', values: '5x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthCloudThrottled
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_silent_nodes', values: '2x60'}
      - {series: 'berth_heard_nodes', values: '2x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthMostNodesSilent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: At least half of the nodes are silent, so Berth powers no machine off.
              runbook: docs/operations.md#berthmostnodessilent
  - interval: 1m
    input_series:
      - {series: 'berth_silent_nodes', values: '2x60'}
      - {series: 'berth_heard_nodes', values: '3x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthMostNodesSilent
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_powered_off_nodes', values: '0x60'}
      - {series: 'berth_recovery_acts_total{act="power-off"}', values: '0x25 1x35'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthMachinePoweredOff
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Berth has powered off a machine that no longer answered.
              runbook: docs/operations.md#berthmachinepoweredoff
  - interval: 1m
    input_series:
      - {series: 'berth_powered_off_nodes', values: '0x60'}
      - {series: 'berth_recovery_acts_total{act="power-off"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthMachinePoweredOff
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_recovery_waiting_nodes{part="p",reason="wrong-device"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthRecoveryHeld
        exp_alerts:
          - exp_labels: {severity: critical, part: p, reason: wrong-device}
            exp_annotations:
              summary: Recovery cannot end a pod's outage by itself.
              runbook: docs/operations.md#berthrecoveryheld
  - interval: 1m
    input_series:
      - {series: 'berth_recovery_waiting_nodes{part="p",reason="paused"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthRecoveryHeld
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_recovery_acts_total{act="restart-pod"}', values: '0x25 1x35'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthPodRestarted
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Berth has replaced a pod whose disk vanished or moved while it was mounted.
              runbook: docs/operations.md#berthpodrestarted
  - interval: 1m
    input_series:
      - {series: 'berth_recovery_acts_total{act="restart-pod"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthPodRestarted
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_recovery_acts_total{act="restart-timeout"}', values: '0x25 1x35'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthPodRestartTimedOut
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A node did not unmount a dead mount, so its next pod may get it.
              runbook: docs/operations.md#berthpodrestarttimedout
  - interval: 1m
    input_series:
      - {series: 'berth_recovery_acts_total{act="restart-timeout"}', values: '0x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthPodRestartTimedOut
        exp_alerts: []
  # From here on, the series have the target's own namespace and pod, which must not reach an alert about a volume.
  - interval: 1m
    input_series:
      - {series: 'berth_volume_outage_seconds{volume="v",node="n1",cause="node-down",namespace="berth",pod="berth-1"}', values: '0+60x60'}
      - {series: 'berth_volume_outage_seconds{volume="unknown",node="n1",cause="node-down",namespace="berth",pod="berth-1"}', values: '0+60x60'}
      - {series: 'berth_volume_info{volume="v",claim_namespace="db",claim="data",using_pod="pg-0",namespace="berth",pod="berth-1"}', values: '1x60'}
      - {series: 'berth_volume_info{volume="v",claim_namespace="db",claim="data",using_pod="pg-0",namespace="berth",pod="berth-2"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 3m
        alertname: BerthVolumeDown
        exp_alerts: []
      - eval_time: 4m
        alertname: BerthVolumeDown
        exp_alerts:
          - exp_labels: {severity: critical, volume: v, node: n1, namespace: db, claim: data, pod: pg-0}
            exp_annotations:
              summary: A pod cannot use its volume, because its node is down.
              runbook: docs/operations.md#berthvolumedown
          - exp_labels: {severity: critical, volume: unknown, node: n1}
            exp_annotations:
              summary: A pod cannot use its volume, because its node is down.
              runbook: docs/operations.md#berthvolumedown
      - eval_time: 4m
        alertname: BerthPodNeedsRestart
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_volume_outage_seconds{volume="v",node="n1",cause="disk-lost",namespace="berth",pod="berth-1"}', values: '0+60x60'}
      - {series: 'berth_pods_needing_restart', values: '1x60'}
      - {series: 'berth_volume_info{volume="v",claim_namespace="db",claim="data",using_pod="pg-0",namespace="berth",pod="berth-1"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 0m
        alertname: BerthPodNeedsRestart
        exp_alerts:
          - exp_labels: {severity: critical, volume: v, node: n1, namespace: db, claim: data, pod: pg-0}
            exp_annotations:
              summary: A pod's disk vanished or moved in the cloud.
              runbook: docs/operations.md#berthpodneedsrestart
      - eval_time: 30m
        alertname: BerthVolumeDown
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_pods_needing_restart', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthPodNeedsRestart
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A pod's disk vanished or moved in the cloud.
              runbook: docs/operations.md#berthpodneedsrestart
  - interval: 1m
    input_series:
      - {series: 'berth_stuck_operation_seconds{volume="v",node="n1",operation="detach",reason="still-mounted",namespace="berth",pod="berth-1"}', values: '0+60x60'}
      - {series: 'berth_volume_info{volume="v",claim_namespace="db",claim="data",using_pod="",namespace="berth",pod="berth-1"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthVolumeHeld
        exp_alerts:
          - exp_labels: {severity: critical, volume: v, node: n1, namespace: db, claim: data, reason: still-mounted}
            exp_annotations:
              summary: A disk that may still be mounted is held on its machine.
              runbook: docs/operations.md#berthvolumeheld
  - interval: 1m
    input_series:
      - {series: 'berth_stuck_operation_seconds{volume="v",node="n1",operation="attach",reason="refused",namespace="berth",pod="berth-1"}', values: '0+60x60'}
      - {series: 'berth_volume_info{volume="v",claim_namespace="db",claim="data",using_pod="pg-0",namespace="berth",pod="berth-1"}', values: '1x60'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthOperationStuck
        exp_alerts:
          - exp_labels: {severity: warning, volume: v, node: n1, namespace: db, claim: data, pod: pg-0, operation: attach}
            exp_annotations:
              summary: An attach or a detach has not ended for ten minutes.
              runbook: docs/operations.md#berthoperationstuck
  - interval: 1m
    input_series:
      - {series: 'berth_cloud_up{driver="d",namespace="berth",pod="old"}', values: '1x60'}
      - {series: 'berth_cloud_up{driver="d",namespace="berth",pod="new"}', values: '0x60'}
    alert_rule_test:
      - eval_time: 1m
        alertname: BerthCloudUnreachable
        exp_alerts: []
      - eval_time: 2m
        alertname: BerthCloudUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, driver: d, namespace: berth, pod: new}
            exp_annotations:
              summary: A Berth replica cannot read from the cloud, so it cannot attach or verify disks.
              runbook: docs/operations.md#berthcloudunreachable
  - interval: 1m
    input_series:
      - {series: 'attach_detach_controller_attachdetach_controller_forced_detaches{reason="annotation"}', values: '0x25 1x35'}
      - {series: 'attach_detach_controller_attachdetach_controller_forced_detaches{reason="timeout"}', values: '0x60'}
    alert_rule_test:
      - eval_time: 20m
        alertname: BerthForcedDetach
        exp_alerts: []
      - eval_time: 30m
        alertname: BerthForcedDetach
        exp_alerts:
          - exp_labels: {severity: warning, reason: annotation}
            exp_annotations:
              summary: Berth has detached a disk without waiting for its unmount.
              runbook: docs/operations.md#berthforceddetach
      - eval_time: 50m
        alertname: BerthForcedDetach
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_fenced_nodes', values: '0x49 1x10'}
      - {series: 'berth_fences_total', values: '0x25 1x35'}
    alert_rule_test:
      - eval_time: 30m
        alertname: BerthNodeFenced
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Berth has tainted a node out-of-service, because its machine is stopped.
              runbook: docs/operations.md#berthnodefenced
      - eval_time: 45m
        alertname: BerthNodeFenced
        exp_alerts: []
      - eval_time: 55m
        alertname: BerthNodeFenced
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Berth has tainted a node out-of-service, because its machine is stopped.
              runbook: docs/operations.md#berthnodefenced
  - interval: 1m
    input_series:
      - {series: 'berth_override{kind="force-detach",volume="v",node="n1",namespace="berth",pod="berth-1"}', values: '1x420'}
      - {series: 'berth_override{kind="out-of-service",node="n2"}', values: '1x420'}
      - {series: 'berth_volume_info{volume="v",claim_namespace="db",claim="data",using_pod="pg-0",namespace="berth",pod="berth-1"}', values: '1x420'}
    alert_rule_test:
      - eval_time: 14m
        alertname: BerthForceDetachLeftBehind
        exp_alerts: []
      - eval_time: 15m
        alertname: BerthForceDetachLeftBehind
        exp_alerts:
          - exp_labels: {severity: warning, volume: v, node: n1, namespace: db, claim: data}
            exp_annotations:
              summary: A volume still has berth/force-detach, so its next detach from that node waits for no unmount.
              runbook: docs/operations.md#berthforcedetachleftbehind
      - eval_time: 7h
        alertname: BerthPausedForLong
        exp_alerts: []
  - interval: 1m
    input_series:
      - {series: 'berth_override{kind="paused",volume="v",namespace="berth",pod="berth-1"}', values: '1x420'}
      - {series: 'berth_override{kind="paused",node="n2",namespace="berth",pod="berth-1"}', values: '1x420'}
      - {series: 'berth_volume_info{volume="v",claim_namespace="db",claim="data",using_pod="pg-0",namespace="berth",pod="berth-1"}', values: '1x420'}
    alert_rule_test:
      - eval_time: 5h
        alertname: BerthPausedForLong
        exp_alerts: []
      - eval_time: 6h
        alertname: BerthPausedForLong
        exp_alerts:
          - exp_labels: {severity: warning, volume: v, namespace: db, claim: data}
            exp_annotations:
              summary: A volume or a node is still paused, so Berth changes nothing there.
              runbook: docs/operations.md#berthpausedforlong
          - exp_labels: {severity: warning, node: n2}
            exp_annotations:
              summary: A volume or a node is still paused, so Berth changes nothing there.
              runbook: docs/operations.md#berthpausedforlong
      - eval_time: 6h
        alertname: BerthForceDetachLeftBehind
        exp_alerts: []
