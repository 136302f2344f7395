{{- if include "downward-csi.rolls" . -}}
{{- /*
The commands find the drivers by the label app.kubernetes.io/name, so the controller needs a different value.
*/ -}}
{{- $labels := merge (dict "app.kubernetes.io/name" "downward-csi-controller") (include "downward-csi.labels" . | fromYaml) -}}
{{- $metadata := dict "name" "downward-csi-controller" "labels" $labels -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
  namespace: {{ .Release.Namespace }}
---
# The controller has no access to Secrets or ConfigMaps. The policies in rollouts-accounts.yaml restrict its `patch` and
# `delete`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  # The controller watches nodes so that it does not blame a new value when a node is down.
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [list, watch]
  # The controller deletes only a pod that is unready and has an old value. It patches a trial pod only to make kubelet
  # report that pod's status.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete, list, patch, watch]
  # The controller evicts one pod of a workload for a trial. The API server checks each eviction against the
  # PodDisruptionBudgets.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [get, list, patch, watch]
  - apiGroups: [downward.csi]
    resources: [rotations]
    verbs: [create, delete, list, watch]
  - apiGroups: [downward.csi]
    resources: [rotations/status]
    verbs: [update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
# For the leader election, and to import the records that release 0.3.0 kept in Leases.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, delete, get, list, patch, update]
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
  # One replica is enough. No change is missed while the controller is down, and a second replica would only stand by.
  replicas: 1
  # The controller of release 0.3.0 takes no part in the leader election, so it must be gone before the next one starts.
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
            - --trial={{ .Values.rollouts.trial | default "30s" }}
            - --timeout={{ .Values.rollouts.timeout }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
          env:
            # With the pod's UID as its identity, a restarted container becomes the leader again at once.
            - name: DOWNWARD_CSI_IDENTITY
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
          {{- with include "downward-csi.env" . | trim }}
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 9808}
          {{- /*
          The command `probe` works only for a driver, so the controller has no probes when probes.mode is exec.
          */}}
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
