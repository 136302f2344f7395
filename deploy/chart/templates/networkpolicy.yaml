{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: downward-csi
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  podSelector:
    {{- include "downward-csi.bothSelector" . | nindent 4 }}
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.from }}
  ingress:
    - ports:
        - {protocol: TCP, port: http}
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  egress:
    {{- toYaml .Values.networkPolicy.egress | nindent 4 }}
{{- end }}
