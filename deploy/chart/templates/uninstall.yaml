{{- /*
Only Helm and Argo CD run hooks. If the output of `helm template` had this Job, applying it would run the Job during the
install.
*/ -}}
{{- if include "downward-csi.isManaged" . -}}
{{- $metadata := dict "name" "downward-csi-uninstall" "annotations" (dict "helm.sh/hook" "pre-delete" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed") -}}
# A hook that refuses `helm uninstall` while pods use the driver, because kubelet could not remove those pods without
# the driver. The hook's service account and its permission to list pods exist only while the check runs.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: downward-csi-uninstall}
subjects:
  - {kind: ServiceAccount, name: downward-csi-uninstall, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: downward-csi-uninstall
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- $waits := include "downward-csi.underArgoCD" . }}
  {{- if $waits }}
  # The check repeats until it passes, and the Job never fails. Argo CD would replace a failed Job every few seconds,
  # and can mistake each replacement for a finished Job before it has run (argo-cd#29100).
  backoffLimit: 2147483647
  {{- else }}
  backoffLimit: 0
  {{- end }}
  # Helm before 3.18 does not print the Job's log, so keep the Job for an hour.
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: {{ if $waits }}OnFailure{{ else }}Never{{ end }}
      serviceAccountName: downward-csi-uninstall
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- include "downward-csi.placement" . | nindent 6 }}
      containers:
        - name: check
          {{- include "downward-csi.image" . | nindent 10 }}
          args: [unused]
          {{- with include "downward-csi.env" . | trim }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
