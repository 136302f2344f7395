{{- if include "downward-csi.rolls" . -}}
{{- /* The commands find the drivers by their name label, so the controller has another. */ -}}
{{- $labels := merge (dict "app.kubernetes.io/name" "downward-csi-controller") (include "downward-csi.labels" . | fromYaml) -}}
{{- $metadata := dict "name" "downward-csi-controller" "labels" $labels -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
  namespace: {{ .Release.Namespace }}
---
# There is no rule on Secrets or ConfigMaps. The policy downward-csi-controller narrows `patch` and `delete`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # It deletes only a StatefulSet's pod that is unready and behind.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete, list, watch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [get, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
# Its record of each workload's last rollout.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, delete, list, patch]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: downward-csi-controller}
subjects:
  - {kind: ServiceAccount, name: downward-csi-controller, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- toYaml $metadata | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  # Two controllers would not know of each other's rollouts. Nothing is missed while there is none.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: downward-csi-controller}
  template:
    metadata:
      labels:
        {{- merge (dict) $labels .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: downward-csi-controller
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.rollouts.nodeSelector }}
      tolerations: {{ toJson .Values.rollouts.tolerations }}
      containers:
        - name: controller
          {{- include "downward-csi.image" . | nindent 10 }}
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --parallel={{ int64 .Values.rollouts.parallel }}
            - --timeout={{ .Values.rollouts.timeout }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
          {{- with include "downward-csi.env" . | trim }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 9808}
          {{- /* The command `probe` asks a driver, so there is no probe where kubelet cannot reach the pod. */}}
          {{- if eq .Values.probes.mode "http" }}
          livenessProbe:
            {{- include "downward-csi.probe" (dict "mode" "http" "timing" .Values.probes.liveness) | nindent 12 }}
          readinessProbe:
            {{- include "downward-csi.probe" (dict "mode" "http" "timing" .Values.probes.readiness "ready" true) | nindent 12 }}
          {{- end }}
          resources:
            {{- toYaml .Values.rollouts.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
