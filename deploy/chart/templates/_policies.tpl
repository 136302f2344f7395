{{/* Templates that the admission policies share. */}}

{{/*
Not empty if the policies of adoption take the driver's DaemonSet as their parameter, which makes them do nothing once
the DaemonSet is gone.

When no binding refers to DaemonSets any more, the API server's cache of DaemonSets stops until the server restarts
(kubernetes#130887). From 1.37 on, the server reads a parameter that is missing from that cache. On 1.36, a second
install would never adopt a pod. So on 1.36 the policies have no parameter under Helm and Argo CD, which remove the
policies together with the driver anyway.
*/}}
{{- define "downward-csi.hasParam" -}}
{{- if or (semverCompare ">=1.37.0-0" .Capabilities.KubeVersion.Version) (not (include "downward-csi.isManaged" .)) }}true{{ end -}}
{{- end }}

{{- define "downward-csi.paramKind" -}}
{{- if include "downward-csi.hasParam" . }}paramKind: {apiVersion: apps/v1, kind: DaemonSet}{{ end -}}
{{- end }}

{{- define "downward-csi.paramRef" -}}
{{- if include "downward-csi.hasParam" . -}}
paramRef: {name: downward-csi, namespace: {{ quote .Release.Namespace }}, parameterNotFoundAction: Allow}
{{- end -}}
{{- end }}

{{/* Defines the CEL variable `driver`: the name of the CSI driver to use for a volume that needs no token. */}}
{{- define "downward-csi.driverVariable" -}}
- name: driver
{{- if eq (include "downward-csi.secondName" .) "on-every-node" }}
  expression: "'node.downward.csi'"
{{- else if include "downward-csi.hasParam" . }}
  # A node whose driver has yet to be upgraded may not have registered node.downward.csi, and the pod would not start
  # there.
  expression: >-
    params.?status.observedGeneration.orValue(0) == params.metadata.generation &&
    params.?status.updatedNumberScheduled.orValue(0) >= params.?status.currentNumberScheduled.orValue(0)
      ? 'node.downward.csi' : 'downward.csi'
{{- else }}
  expression: "'downward.csi'"
{{- end }}
{{- end }}

{{/*
Takes a CEL expression for a list of volume names. Defines the variables with which `backupPatch` adds those names to
Velero's annotation. `downward-csi convert` does the same: change both together.
*/}}
{{- define "downward-csi.backupVariables" -}}
- name: excluded
  expression: object.metadata.?annotations[?'backup.velero.io/backup-volumes-excludes'].orValue('')
- name: notExcluded
  expression: >-
    ({{ . }}).filter(name, !(',' + variables.excluded + ',').contains(',' + name + ','))
- name: excludes
  expression: >-
    (variables.excluded == '' ? '' : variables.excluded + ',') + variables.notExcluded.join(',')
{{- end }}

{{- define "downward-csi.backupPatch" -}}
(size(variables.notExcluded) == 0 ? [] :
  (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
  [JSONPatch{
    op: 'add', path: '/metadata/annotations/backup.velero.io~1backup-volumes-excludes', value: variables.excludes
  }])
{{- end }}

{{/*
No policy loops over more annotations than this, because the time that the API server takes for a loop grows with the
square of the loop's length.
*/}}
{{- define "downward-csi.maxAnnotations" }}1000{{ end }}

{{/*
Takes two CEL expressions for maps, and a list of keys. Renders an expression that is true if the maps are equal apart
from those keys.
*/}}
{{- define "downward-csi.sameBut" -}}
[[dyn({{ index . 0 }}), dyn({{ index . 1 }})], [dyn({{ index . 1 }}), dyn({{ index . 0 }})]].all(pair,
  pair[0].all(key, key in {{ index . 2 }} || (key in pair[1] && pair[0][key] == pair[1][key])))
{{- end }}

{{/* Renders a ValidatingAdmissionPolicyBinding. Takes the root context, the policy's name and the action. */}}
{{- define "downward-csi.binding" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "downward-csi.labels" (index . 0) | nindent 4 }}
spec:
  policyName: {{ index . 1 }}
  validationActions: [{{ index . 2 }}]
{{- end }}

{{/*
The resource rules of a policy that checks labels and annotations on namespaces, pods and workloads. Workloads are
included so that the person who applies a workload sees the refusal or warning. Otherwise only the workload's controller
would see it.
*/}}
{{- define "downward-csi.podsAndTheirMakers" -}}
resourceRules:
  - apiGroups: [""]
    apiVersions: [v1]
    operations: [CREATE, UPDATE]
    resources: [namespaces, pods, replicationcontrollers]
  - apiGroups: [apps]
    apiVersions: [v1]
    operations: [CREATE, UPDATE]
    resources: [daemonsets, deployments, replicasets, statefulsets]
  - apiGroups: [batch]
    apiVersions: [v1]
    operations: [CREATE, UPDATE]
    resources: [cronjobs, jobs]
{{- end }}

{{/*
Defines the CEL variable `metadata`, a list of two: the metadata of the namespace, the pod or the pod template after
this request, and the same before it.
*/}}
{{- define "downward-csi.metadataVariable" -}}
- name: metadata
  expression: >-
    [dyn(object), dyn(oldObject)].map(each,
      each == null ? dyn({})
        : request.kind.kind in ['Namespace', 'Pod'] ? each.metadata
        : request.kind.kind == 'CronJob' ? each.?spec.jobTemplate.spec.template.metadata.orValue({})
        : each.?spec.template.metadata.orValue({}))
{{- end }}
