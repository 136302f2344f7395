{{- if include "downward-csi.rolls" . -}}
# Refuses a misspelt value of the label or the annotations that steer rollouts. `downward-csi check` refuses the same.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-rollouts-values
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  # A fault in an expression must not stop pods from being created.
  failurePolicy: Ignore
  matchConstraints:
    {{- include "downward-csi.podsAndTheirMakers" . | nindent 4 }}
  matchConditions:
    - name: may-have-a-setting
      expression: >-
        request.kind.kind != 'Pod' || object.metadata.?labels[?'downward.csi/on-change'].hasValue() ||
        object.metadata.?annotations[?'downward.csi/ignore'].hasValue() ||
        object.metadata.?annotations[?'downward.csi/min-interval'].hasValue()
  variables:
    {{- include "downward-csi.metadataVariable" . | nindent 4 }}
  # A bad value from before this policy was installed passes, or its object could not even lose a finalizer.
  validations:
    {{- $gap := `([\s,;\[\]"\x27]|-\s)` }}
    {{- $object := `(?i:secrets?|configmaps?|cm)/[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*` }}
    {{- $rules := list
      (list "labels" "on-change" `(?i)^(roll|report|none)$` "use roll, report or none")
      (list "annotations" "ignore" (printf "^%s*(%s(%s+|$))*$" $gap $object $gap) "write items such as secret/db, configmap/flags")
      (list "annotations" "min-interval" `(?i)^\s*(\d{1,9}|\d{1,6} ?h( ?\d{1,6} ?m)?( ?\d{1,9} ?s)?|\d{1,6} ?m( ?\d{1,9} ?s)?|\d{1,9} ?s)\s*$` "give a time such as 30s, 30m, 1h30m or 24h")
    }}
    {{- range $rules }}
    {{- $value := printf ".?%s[?'downward.csi/%s']" (index . 0) (index . 1) }}
    - expression: >-
        !variables.metadata[0]{{ $value }}.hasValue() ||
        variables.metadata[0]{{ $value }} == variables.metadata[1]{{ $value }} ||
        variables.metadata[0]{{ $value }}.value().matches(r'{{ index . 2 }}')
      message: "the value of downward.csi/{{ index . 1 }} is not valid: {{ index . 3 }}"
    {{- end }}
{{ include "downward-csi.binding" (list . "downward-csi-rollouts-values" "Deny") }}
{{- end }}
