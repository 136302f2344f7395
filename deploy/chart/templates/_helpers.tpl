{{/* Names and the selector are fixed: a cluster has one CSIDriver called downward.csi, and so one release. */}}
{{- define "downward-csi.selector" -}}
app.kubernetes.io/name: downward-csi
{{- end }}

{{- define "downward-csi.labels" -}}
{{ include "downward-csi.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the probe's mode, its timing, and whether it asks for readiness. */}}
{{- define "downward-csi.probe" -}}
{{- if eq .mode "exec" -}}
exec:
  command: [downward-csi, probe{{ if .ready }}, --ready{{ end }}]
{{- else -}}
httpGet:
  path: {{ if .ready }}/readyz{{ else }}/healthz{{ end }}
  port: http
{{- end }}
{{ toYaml .timing }}
{{- end }}
