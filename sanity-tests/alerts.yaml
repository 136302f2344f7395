# promtool's unit tests of the chart's alert rules. Each alert is silent at first, and then fires for node a alone.
rule_files: [../deploy/chart/files/alerts.yaml]
tests:
  - name: only the driver's own target counts, and an upgrade's short gap does not
    interval: 1m
    input_series:
      - {series: 'up{job="downward-csi", node="a"}', values: '0x20'}
      - {series: 'up{job="downward-csi", node="b"}', values: '1 0 0 1x17'}
      - {series: 'up{job="other", node="a"}', values: '0x20'}
    alert_rule_test:
      - {alertname: DownwardCSIDown, eval_time: 4m}
      - alertname: DownwardCSIDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: downward-csi, node: a}
            exp_annotations:
              summary: >-
                The driver on a does not answer, so new pods that use it cannot start there and no volume is refreshed.
                See docs/guides/troubleshooting.md#the-driver-is-not-ready
  - name: a driver that registers late is not reported
    interval: 1m
    input_series:
      - {series: 'downward_csi_registered{node="a"}', values: '0x20'}
      - {series: 'downward_csi_registered{node="b"}', values: '0 0 1x18'}
    alert_rule_test:
      - {alertname: DownwardCSINotRegistered, eval_time: 4m}
      - alertname: DownwardCSINotRegistered
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations:
              summary: >-
                Kubelet on a has not registered the driver. Check the chart's kubeletDir.
                See docs/guides/troubleshooting.md#the-driver-is-not-ready
  - name: a missing Secret is its owner's to fix, and pages nobody
    interval: 1m
    input_series:
      - {series: 'downward_csi_blocked_volumes{node="a", reason="api"}', values: '2x20'}
      - {series: 'downward_csi_blocked_volumes{node="a", reason="mount"}', values: '0x20'}
      - {series: 'downward_csi_blocked_volumes{node="a", reason="missing"}', values: '5x20'}
    alert_rule_test:
      - {alertname: DownwardCSIVolumesFailing, eval_time: 4m}
      - alertname: DownwardCSIVolumesFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: a, reason: api}
            exp_annotations:
              summary: >-
                Volumes on a are blocked by api errors. Read the driver's log.
                See docs/guides/troubleshooting.md#a-rotation-does-not-arrive
  - name: reads that fail for one tenant alone page nobody
    interval: 1m
    input_series:
      - {series: 'downward_csi_blocked_volumes{node="a", reason="api"}', values: '2x20'}
      - {series: 'downward_csi_api_up{node="a"}', values: '0x20'}
      - {series: 'downward_csi_blocked_volumes{node="b", reason="api"}', values: '2x20'}
      - {series: 'downward_csi_api_up{node="b"}', values: '1x20'}
    alert_rule_test:
      - alertname: DownwardCSIVolumesFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: a, reason: api}
            exp_annotations:
              summary: >-
                Volumes on a are blocked by api errors. Read the driver's log.
                See docs/guides/troubleshooting.md#a-rotation-does-not-arrive
  - name: only a long block is reported
    interval: 1m
    input_series:
      - {series: 'downward_csi_oldest_blocked_seconds{node="a"}', values: '0+60x20'}
      - {series: 'downward_csi_oldest_blocked_seconds{node="b"}', values: '0 60 120 0x17'}
    alert_rule_test:
      - {alertname: DownwardCSIVolumeBlocked, eval_time: 15m}
      - alertname: DownwardCSIVolumeBlocked
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: >-
                A volume on a has been blocked for over 15 minutes. `downward-csi inspect` says why.
                See docs/guides/troubleshooting.md#a-pod-does-not-start
  - name: the usual two minutes after a restart are not reported
    interval: 1m
    input_series:
      - {series: 'downward_csi_volumes_awaiting_republish{node="a"}', values: '9 4 1x18'}
      - {series: 'downward_csi_volumes_awaiting_republish{node="b"}', values: '9 4 0x18'}
    alert_rule_test:
      - {alertname: DownwardCSIVolumesNotRecovered, eval_time: 9m}
      - alertname: DownwardCSIVolumesNotRecovered
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: >-
                Volumes on a are not being refreshed, because kubelet has not published them again since the driver
                restarted.
                See docs/guides/troubleshooting.md#a-rotation-does-not-arrive
  - name: containers that a rollout replaces within the hour are not reported
    interval: 1m
    input_series:
      - {series: 'downward_csi_containers_on_old_snapshot{node="a"}', values: '9x10 1x70'}
      - {series: 'downward_csi_containers_on_old_snapshot{node="b"}', values: '9x50 0x30'}
    alert_rule_test:
      - {alertname: DownwardCSIContainersOnOldSnapshot, eval_time: 50m}
      - alertname: DownwardCSIContainersOnOldSnapshot
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: >-
                Containers on a have run on old snapshots for an hour. `downward-csi inspect --stale` lists them.
                See docs/guides/troubleshooting.md#a-rotation-does-not-arrive
  - name: the cache and tmpfs count together, per node
    interval: 1m
    input_series:
      - {series: 'downward_csi_held_bytes{node="a", holder="cache"}', values: '40x20'}
      - {series: 'downward_csi_held_bytes{node="a", holder="tmpfs"}', values: '45x20'}
      - {series: 'downward_csi_held_bytes{node="b", holder="tmpfs"}', values: '75x20'}
      - {series: 'downward_csi_held_bytes_limit{node="a"}', values: '100x20'}
      - {series: 'downward_csi_held_bytes_limit{node="b"}', values: '100x20'}
    alert_rule_test:
      - {alertname: DownwardCSINearMemoryLimit, eval_time: 14m}
      - alertname: DownwardCSINearMemoryLimit
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: >-
                Volumes on a hold over 80% of limits.nodeBytes. At the limit, new snapshots are refused.
                See docs/guides/troubleshooting.md#memory-grows
  - name: a halted change is reported at once, until it is fixed
    interval: 1m
    input_series:
      - {series: 'downward_csi_rollout_halted{workload="shop/deployment/web", cause="crashLoop"}', values: '_ _ 1 1 stale'}
    alert_rule_test:
      - {alertname: DownwardCSIChangeHalted, eval_time: 1m}
      - alertname: DownwardCSIChangeHalted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, workload: shop/deployment/web, cause: crashLoop}
            exp_annotations:
              summary: >-
                The rollout of shop/deployment/web has failed (crashLoop), so its change is halted. `downward-csi status
                -A` says what to do.
                See docs/guides/answer-a-halt.md
      - {alertname: DownwardCSIChangeHalted, eval_time: 5m}
  - name: a stuck rollout is reported after half an hour, even if the leader changes meanwhile
    interval: 1m
    input_series:
      - {series: 'downward_csi_rollouts_stuck{instance="a"}', values: '1x15 0x30'}
      - {series: 'downward_csi_rollouts_stuck{instance="b"}', values: '0x15 1x20 0x9'}
    alert_rule_test:
      - {alertname: DownwardCSIRolloutStuck, eval_time: 29m}
      - alertname: DownwardCSIRolloutStuck
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: >-
                A rollout has been stuck for 30 minutes, so some pods still have an old value. `downward-csi status -A`
                says why.
                See docs/guides/answer-a-halt.md#a-stuck-workload
      - {alertname: DownwardCSIRolloutStuck, eval_time: 40m}
  - name: the controller has an alert of its own
    interval: 1m
    input_series:
      - {series: 'up{job="downward-csi-controller"}', values: '0x20'}
    alert_rule_test:
      - {alertname: DownwardCSIControllerDown, eval_time: 4m}
      - {alertname: DownwardCSIDown, eval_time: 6m}
      - alertname: DownwardCSIControllerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: downward-csi-controller}
            exp_annotations:
              summary: >-
                The controller does not answer, so no change is rolled out until it is back.
                See docs/guides/troubleshooting.md#a-change-does-not-roll-out
