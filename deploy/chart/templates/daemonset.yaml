{{- $kubeletDir := clean .Values.kubeletDir -}}
{{- $nodeIdentity := include "downward-csi.nodeIdentity" . -}}
{{- $workDir := "/run/downward-csi" -}}
{{- $historyDir := "/run/downward-csi-history" -}}
{{- $queryPort := include "downward-csi.queryPort" . -}}
{{- include "downward-csi.checkUpgrade" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: downward-csi
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
  annotations:
    # Tells the next `helm upgrade` whether every driver that may still run registers node.downward.csi.
    downward.csi/second-name: {{ include "downward-csi.secondName" . }}
    {{- if include "downward-csi.underArgoCD" . }}
    # Argo CD can skip the pre-delete hook (argo-cd#29100), so this makes it wait for a person to confirm a deletion.
    argocd.argoproj.io/sync-options: Delete=confirm
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "downward-csi.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      {{- if .Values.hostNetwork }}
      # Two drivers cannot have the same port of the node, so the old pod must go before the new one starts.
      maxSurge: 0
      maxUnavailable: {{ .Values.maxUnavailable }}
      {{- else }}
      # The new driver starts on standby beside the old driver, which is removed only once the new driver is ready.
      maxSurge: {{ .Values.maxUnavailable }}
      maxUnavailable: 0
      {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "downward-csi.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* A pod cannot be removed without the driver, so a scale-down must not evict the driver first. */}}
        {{- $annotations := dict "cluster-autoscaler.kubernetes.io/enable-ds-eviction" "false" }}
        {{- merge (dict) (.Values.podAnnotations | default dict) $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: downward-csi
      # A Service called downward-csi would otherwise add variables with the prefix of the driver's own.
      enableServiceLinks: false
      {{- if .Values.hostPID }}
      # The driver needs this to see what each container has mounted, to reach the container runtime, and to signal the
      # containers that ask for a signal.
      hostPID: true
      {{- end }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- include "downward-csi.placement" . | nindent 6 }}
      containers:
        - name: driver
          {{- include "downward-csi.image" . | nindent 10 }}
          args:
            - serve
            - --http-port={{ int64 .Values.httpPort }}
            {{- with $queryPort }}
            - --query-port={{ . }}
            {{- end }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
            - --swap={{ .Values.swap }}
            - --publish-wait-seconds={{ int64 .Values.publishWaitSeconds }}
            {{- if ne $nodeIdentity "false" }}
            - --node-identity={{ $nodeIdentity }}
            {{- end }}
            {{- if include "downward-csi.rolls" . }}
            - --conditions
            {{- end }}
            {{- with trim (.Values.runtimeSocket | default "") }}
            - {{ printf "--runtime-socket=%s" . | quote }}
            {{- end }}
            {{- with .Values.startupTaint }}
            - --startup-taint={{ . }}
            {{- end }}
            {{- with .Values.limits }}
            - --max-attribute-bytes={{ int64 .attributeBytes }}
            - --max-objects={{ int64 .objectsPerVolume }}
            - --max-files={{ int64 .filesPerVolume }}
            - --max-volume-bytes={{ int64 .volumeBytes }}
            - --max-namespace-bytes={{ int64 .namespaceBytes }}
            - --max-node-bytes={{ int64 .nodeBytes }}
            {{- end }}
            {{- with .Values.topology.extraLabels }}
            - {{ printf "--extra-labels=%s" (join "," .) | quote }}
            {{- end }}
            {{- with include "downward-csi.facts" . }}
            - {{ printf "--allow-facts=%s" . | quote }}
            {{- end }}
            {{- with .Values.clusterName }}
            {{- /* A number from a values file is a float, and kubelet would expand a $(NAME). */}}
            {{- $name := ternary (int64 .) . (kindIs "float64" .) | toString | trim }}
            - {{ printf "--cluster-name=%s" (replace "$" "$$" $name) | quote }}
            {{- end }}
            {{- with .Values.selinuxContext }}
            - {{ printf "--selinux-context=%s" . | quote }}
            {{- end }}
          env:
            - name: DOWNWARD_CSI_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # These are variables rather than flags, so that the commands `inspect` and `probe` get them too.
            - name: DOWNWARD_CSI_KUBELET_DIR
              value: {{ quote $kubeletDir }}
            - name: DOWNWARD_CSI_WORK_DIR
              value: {{ $workDir }}
            - name: DOWNWARD_CSI_HISTORY_DIR
              value: {{ $historyDir }}
            {{- with include "downward-csi.env" . | trim }}
            {{- . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ int64 .Values.httpPort }}
            {{- with $queryPort }}
            # This port listens only on the loopback address. `downward-csi holders` finds it by its name.
            - name: query
              containerPort: {{ . }}
            {{- end }}
          {{- range $probe := list "startup" "liveness" "readiness" }}
          {{ $probe }}Probe:
            {{- $settings := dict "mode" $.Values.probes.mode "timing" (get $.Values.probes $probe) "ready" (eq $probe "readiness") }}
            {{- include "downward-csi.probe" $settings | nindent 12 }}
          {{- end }}
          # There is no memory limit. The memory of volumes is charged to this container and outlives it, so a limit
          # could kill the driver again after every restart.
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Kubernetes allows Bidirectional mount propagation only in a privileged container.
            privileged: true
            # Mounting, giving files their owners and writing in kubelet's directory need root.
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            # Kubelet's directory holds the sockets and every volume's target, and is mounted at the same path as on the
            # host. Bidirectional propagation carries the driver's mounts to the host. Do not add another hostPath
            # inside or above this directory, because it would keep old snapshots in memory.
            - name: kubelet
              mountPath: {{ quote $kubeletDir }}
              mountPropagation: Bidirectional
            # Mount points that only the driver sees, and the socket for `inspect` and `probe`.
            - name: work
              mountPath: {{ $workDir }}
            # What the driver has observed about each pod, kept for the driver's next run. The driver uses this
            # directory only if the node's /run is a tmpfs.
            - name: history
              mountPath: {{ $historyDir }}
      volumes:
        - name: kubelet
          hostPath:
            path: {{ quote $kubeletDir }}
            type: Directory
        - name: work
          emptyDir:
            medium: Memory
        - name: history
          hostPath:
            path: {{ $historyDir }}
            type: DirectoryOrCreate
