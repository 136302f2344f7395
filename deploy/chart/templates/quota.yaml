{{- $class := .Values.priorityClassName | default "" -}}
{{- if and .Values.priorityClassQuota (hasPrefix "system-" $class) (ne .Release.Namespace "kube-system") -}}
# GKE admits a pod of this priority class only in a namespace that has a quota for the class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: downward-csi
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote $class }}]}
{{- end }}
