{{/*
Names and the selector are fixed, because a cluster can have only one CSIDriver called downward.csi, and so only one
release.
*/}}
{{- define "downward-csi.selector" -}}
app.kubernetes.io/name: downward-csi
{{- end }}

{{- define "downward-csi.labels" -}}
{{ include "downward-csi.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Renders a probe. Takes a dict with `mode`, `timing` and `ready`, which is true for the readiness probe. */}}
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

{{/*
nodeIdentity as text: false, transition or true.
*/}}
{{- define "downward-csi.nodeIdentity" -}}
{{- $value := toString .Values.nodeIdentity -}}
{{- $version := .Capabilities.KubeVersion.Version -}}
{{- if and (ne $value "false") (semverCompare "<1.36.0-0" $version) -}}
{{- fail (printf "nodeIdentity needs Kubernetes 1.36 or later, and this is %s: leave it false and use `downward-csi convert`, or give `helm template` your --kube-version" $version) -}}
{{- end -}}
{{- $value -}}
{{- end }}

{{/*
The query port, or nothing if it is off. It is always off with hostNetwork, where the loopback address is the node's.
Every pod on the host's network could reach the port, and the Role downward-csi-viewer would allow a port forward to
every port of the node.
*/}}
{{- define "downward-csi.queryPort" -}}
{{- $port := int64 .Values.queryPort -}}
{{- if .Values.hostNetwork }}{{ $port = 0 }}{{ end -}}
{{- if eq (int64 $port) (int64 .Values.httpPort) -}}
{{- fail (printf "httpPort and queryPort are both %d: change one of them" $port) -}}
{{- end -}}
{{- if $port }}{{ $port }}{{ end -}}
{{- end }}

{{/*
The items of facts.allow, with commas between them. A bad item is refused here, since the driver would not start with it.
*/}}
{{- define "downward-csi.facts" -}}
{{- $part := `[a-z0-9]([a-z0-9-]*[a-z0-9])?` -}}
{{- $key := printf `(%s(\.%s)*/)?(\*|[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)` $part $part -}}
{{- $fixed := "node:(ips?|externalIP|providerID)|namespace:uid|top:replicas|cluster:(name|uid)|otel" -}}
{{- $fact := printf "^((?i:%s|nodeAnnotation:%s)|(?i:node:allocatable/|namespaceLabel:)%s)$" $fixed $key $key -}}
{{- $items := list -}}
{{- range (.Values.facts).allow -}}
{{- if not (regexMatch $fact (trim .)) -}}
{{- fail (printf "facts.allow has %q, which is not a known fact: write items such as node:providerID, top:replicas or namespaceLabel:example.com/*. A node's labels go in topology.extraLabels. docs/reference/volumes.md lists the facts" .) -}}
{{- end -}}
{{- $items = append $items (trim .) -}}
{{- end -}}
{{- join "," $items -}}
{{- end }}

{{/* The names of the values that may keep the driver off a Linux node. Empty if it runs on all of them. */}}
{{- define "downward-csi.narrowedBy" -}}
{{- $names := list -}}
{{- range $key, $value := .Values.nodeSelector -}}
{{- if ne (printf "%s=%s" $key $value) "kubernetes.io/os=linux" }}{{ $names = append $names "nodeSelector" }}{{ end -}}
{{- end -}}
{{- $toleratesAll := false -}}
{{- range .Values.tolerations -}}
{{- if and (eq (toString .operator) "Exists") (not .key) (not .effect) }}{{ $toleratesAll = true }}{{ end -}}
{{- end -}}
{{- if not $toleratesAll }}{{ $names = append $names "tolerations" }}{{ end -}}
{{- range .Values.affinity -}}
{{- if (. | default dict).requiredDuringSchedulingIgnoredDuringExecution }}{{ $names = append $names "affinity" }}{{ end -}}
{{- end -}}
{{- $names | uniq | join " and " -}}
{{- end }}

{{/* Not empty if the admission policies of adoption are to be installed. */}}
{{- define "downward-csi.adopts" -}}
{{- $enabled := .Values.adoption.enabled -}}
{{- if eq (include "downward-csi.nodeIdentity" .) "true" -}}
{{- $narrowedBy := include "downward-csi.narrowedBy" . -}}
{{- if kindIs "bool" $enabled -}}
{{- if $enabled }}true{{ end -}}
{{- else if $narrowedBy -}}
{{- fail (printf "%s may keep the driver off some nodes, where an adopted pod would never start: set adoption.enabled to true if no adopted pod can be scheduled on such a node, and otherwise to false" $narrowedBy) -}}
{{- else -}}
true
{{- end -}}
{{- end -}}
{{- end }}

{{/* Not empty if the controller is to be installed. */}}
{{- define "downward-csi.rolls" -}}
{{- if .Values.rollouts.enabled -}}
{{- if ne (include "downward-csi.nodeIdentity" .) "true" -}}
{{- fail "rollouts.enabled needs nodeIdentity: true, which lets the driver tell which version of a Secret each pod has. docs/guides/install.md gives the steps" -}}
{{- end -}}
true
{{- end -}}
{{- end }}

{{/* Selects the pods of both the driver and the controller. */}}
{{- define "downward-csi.bothSelector" -}}
matchExpressions:
  - {key: app.kubernetes.io/name, operator: In, values: [downward-csi, downward-csi-controller]}
{{- end }}

{{/*
The templates `placement`, `image` and `env` are shared by the driver and the Job that runs before an uninstall.
*/}}
{{- define "downward-csi.placement" -}}
{{- $placement := dict -}}
{{- range $field, $value := pick .Values "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" -}}
{{- if $value }}{{ $_ := set $placement $field $value }}{{ end -}}
{{- end -}}
{{- with .Values.startupTaint -}}
{{- $_ := set $placement "tolerations" (append ($placement.tolerations | default list) (dict "key" . "operator" "Exists")) -}}
{{- end -}}
{{- with $placement }}{{ toYaml . }}{{ end -}}
{{- end }}

{{- define "downward-csi.image" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else if kindIs "string" .tag }}:{{ .tag | default $.Chart.AppVersion }}{{ else }}:{{ int64 .tag }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{- define "downward-csi.env" -}}
{{- with .Values.apiServer.host }}
- name: KUBERNETES_SERVICE_HOST
  value: {{ quote . }}
- name: KUBERNETES_SERVICE_PORT
  value: {{ $.Values.apiServer.port | default 443 | int64 | quote }}
{{- end }}
{{- if kindIs "map" .Values.env }}
{{- range $name, $value := .Values.env }}
- name: {{ quote $name }}
  value: {{ quote $value }}
{{- end }}
{{- else if .Values.env }}
{{- toYaml .Values.env | nindent 0 }}
{{- end }}
{{- end }}
