{{- $idle := dict -}}
{{- if not (include "downward-csi.adopts" .) }}{{ $_ := set $idle "adopt" "nodeIdentity and adoption.enabled" }}{{ end -}}
{{- if not (include "downward-csi.rolls" .) }}{{ $_ := set $idle "on-change" "nodeIdentity and rollouts.enabled" }}{{ end -}}
{{- if and $idle (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
# Warns whoever sets a label that nothing in this install would act on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-idle-labels
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    {{- include "downward-csi.podsAndTheirMakers" . | nindent 4 }}
  # Skip Kubernetes' own controllers, which would only log the warning once for each pod that they create.
  matchConditions:
    - name: is-not-a-controller
      expression: "!request.userInfo.username.startsWith('system:serviceaccount:kube-system:')"
  variables:
    {{- include "downward-csi.metadataVariable" . | nindent 4 }}
    - name: own
      expression: "[dyn(object), dyn(oldObject)].map(each, each == null ? dyn({}) : each.metadata)"
  validations:
    {{- range $label, $values := $idle }}
    {{- $value := printf ".?labels[?'downward.csi/%s'].orValue('none')" $label }}
    - expression: >-
        [variables.metadata, variables.own].all(metadata,
          metadata[0]{{ $value }} in ['none', metadata[1]{{ $value }}])
      message: "nothing acts on the label downward.csi/{{ $label }}: set the chart's {{ $values }} to true"
    {{- end }}
{{ include "downward-csi.binding" (list . "downward-csi-idle-labels" "Warn") }}
{{- end }}
