{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: downward-csi
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "downward-csi.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    {{- include "downward-csi.bothSelector" . | nindent 4 }}
  # The alert rules rely on job="downward-csi" and on the label `node`.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
