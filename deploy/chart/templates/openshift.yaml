{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
# OpenShift admits a privileged pod only if its service account may use the SecurityContextConstraints `privileged`. A
# Role grants that in this namespace only.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: downward-csi-scc
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: downward-csi-scc
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: downward-csi-scc
subjects:
  - kind: ServiceAccount
    name: downward-csi
    namespace: {{ .Release.Namespace }}
{{- end }}
