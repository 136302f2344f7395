{{- $nodeIdentity := include "downward-csi.nodeIdentity" . -}}
{{- $facts := include "downward-csi.facts" . | lower -}}
{{- $followsOwners := has "top:replicas" (splitList "," $facts) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: downward-csi
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
---
{{- if eq $nodeIdentity "false" }}
# The driver's own account has no access to Secrets or ConfigMaps. The driver reads them with each pod's token.
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: downward-csi
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
  {{- if include "downward-csi.underArgoCD" . }}
  annotations:
    # If the policy downward-csi-node-identity refuses these rules, the sync ends before it has changed anything else.
    argocd.argoproj.io/sync-wave: "-1"
    # Before it applies a role, Argo CD adds the new rules to the old ones, as `kubectl auth reconcile` does. The policy
    # downward-csi-node-identity would mistake the combined rules for `transition`, and allow any change. This
    # annotation turns that step off.
    rbac.authorization.kubernetes.io/autoupdate: "false"
  {{- end }}
rules:
  {{- if ne $nodeIdentity "false" }}
  # Lets the driver impersonate the node that its own pod runs on, and no other node.
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:associated-node"]
  # The requests that the driver may make as that node. The API server then allows only what it allows the node's
  # kubelet: the node's own Node and pods, and the Secrets and ConfigMaps that those pods name.
  - apiGroups: [""]
    resources: [nodes]
    verbs: ["impersonate-on:associated-node:list", "impersonate-on:associated-node:watch"]
  - apiGroups: [""]
    resources: [configmaps, pods, secrets]
    verbs:
      - impersonate-on:associated-node:get
      - impersonate-on:associated-node:list
      - impersonate-on:associated-node:watch
  {{- end }}
  {{- if ne $nodeIdentity "true" }}
  # The driver reads its own Node, for topology. RBAC cannot restrict this rule or the next to one node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # The driver reads its node's pods, to find their owners and to check each request from kubelet.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  {{- end }}
  {{- if .Values.startupTaint }}
  # The driver removes the startup taint from its own Node. The policy downward-csi-startup-taint refuses any other
  # change.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
  {{- if include "downward-csi.rolls" . }}
  # The driver reads the label downward.csi/on-change of namespaces.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # The driver sets a condition on a pod that has an old value. The policy downward-csi-condition refuses any other
  # change.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
  # The driver posts Events on pods, for example to say why a volume is waiting.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if has "namespace:uid" (splitList "," $facts) }}
  # For ${namespace:uid} and ${cluster:uid}.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- else }}
  # For ${cluster:uid}.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  {{- end }}
  {{- if contains "namespacelabel:" $facts }}
  # For ${namespaceLabel:KEY}.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- end }}
  {{- if $followsOwners }}
  # For ${top:replicas}.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, watch]
  {{- end }}
  # The driver follows each pod's chain of owners.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get]
  {{- range .Values.owners.extraRules }}
  {{- $core := or (has "" .apiGroups) (has "*" .apiGroups) }}
  {{- if and $core (or (has "secrets" .resources) (has "configmaps" .resources) (has "*" .resources)) }}
  {{- fail "owners.extraRules would let the driver read Secrets or ConfigMaps: name the owner's own API group and resource" }}
  {{- end }}
  - apiGroups: {{ toJson .apiGroups }}
    resources: {{ toJson .resources }}
    {{- with .resourceNames }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: [get{{ if $followsOwners }}, list, watch{{ end }}]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: downward-csi
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: downward-csi
subjects:
  - kind: ServiceAccount
    name: downward-csi
    namespace: {{ .Release.Namespace }}
