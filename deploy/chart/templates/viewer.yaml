{{- if include "downward-csi.queryPort" . -}}
# The chart binds this Role to nobody. Bind it to the people who run `downward-csi holders` or `downward-csi restart`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: downward-csi-viewer
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
rules:
  # To find the driver of each node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # To reach the driver's query port. The API server requires both verbs for a port forward over WebSocket.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
{{- end }}
