groups:
  - name: downward-csi
    rules:
      - alert: DownwardCSIDown
        expr: up{job="downward-csi"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            The driver on {{ $labels.node }} does not answer, so new pods that use it cannot start there and no volume
            is refreshed.
            See docs/guides/troubleshooting.md#the-driver-is-not-ready
      - alert: DownwardCSINotRegistered
        expr: downward_csi_registered == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Kubelet on {{ $labels.node }} has not registered the driver. Check the chart's kubeletDir.
            See docs/guides/troubleshooting.md#the-driver-is-not-ready
      - alert: DownwardCSIVolumesFailing
        # A tenant can make its own reads fail, for example by deleting its service account. That should page nobody, so
        # API errors count only while the driver's own watch is down too.
        expr: >-
          downward_csi_blocked_volumes{reason="mount"} > 0
          or (downward_csi_blocked_volumes{reason="api"} > 0 unless ignoring (reason) downward_csi_api_up == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Volumes on {{ $labels.node }} are blocked by {{ $labels.reason }} errors. Read the driver's log.
            See docs/guides/troubleshooting.md#a-rotation-does-not-arrive
      - alert: DownwardCSIVolumeBlocked
        expr: downward_csi_oldest_blocked_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: >-
            A volume on {{ $labels.node }} has been blocked for over 15 minutes. `downward-csi inspect` says why.
            See docs/guides/troubleshooting.md#a-pod-does-not-start
      - alert: DownwardCSIVolumesNotRecovered
        expr: downward_csi_volumes_awaiting_republish > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Volumes on {{ $labels.node }} are not being refreshed, because kubelet has not published them again since
            the driver restarted.
            See docs/guides/troubleshooting.md#a-rotation-does-not-arrive
      - alert: DownwardCSIContainersOnOldSnapshot
        expr: downward_csi_containers_on_old_snapshot > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            Containers on {{ $labels.node }} have run on old snapshots for an hour. `downward-csi inspect --stale` lists
            them.
            See docs/guides/troubleshooting.md#a-rotation-does-not-arrive
      - alert: DownwardCSINearMemoryLimit
        expr: sum without (holder) (downward_csi_held_bytes) / downward_csi_held_bytes_limit > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Volumes on {{ $labels.node }} hold over 80% of limits.nodeBytes. At the limit, new snapshots are refused.
            See docs/guides/troubleshooting.md#memory-grows
      - alert: DownwardCSIChangeHalted
        expr: downward_csi_rollout_halted == 1
        labels: {severity: warning}
        annotations:
          summary: >-
            The rollout of {{ $labels.workload }} has failed ({{ $labels.cause }}), so its change is halted.
            `downward-csi status -A` says what to do.
            See docs/guides/answer-a-halt.md
      - alert: DownwardCSIRolloutStuck
        # Only the leader reports its rollouts. Without max, a new leader would start the 30 minutes again.
        expr: max without (instance, pod, node) (downward_csi_rollouts_stuck) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            A rollout has been stuck for 30 minutes, so some pods still have an old value. `downward-csi status -A` says
            why.
            See docs/guides/answer-a-halt.md#a-stuck-workload
      - alert: DownwardCSIControllerDown
        expr: up{job="downward-csi-controller"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The controller does not answer, so no change is rolled out until it is back.
            See docs/guides/troubleshooting.md#a-change-does-not-roll-out
