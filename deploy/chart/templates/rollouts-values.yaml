{{- if include "downward-csi.rolls" . -}}
# Refuses a misspelt value of the label or the annotations that control rollouts. `downward-csi check` refuses the same
# values. No policy matches Secrets or ConfigMaps, so only `check` finds a bad label on those objects.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-rollouts-values
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  # An error in an expression must not stop pods from being created.
  failurePolicy: Ignore
  matchConstraints:
    {{- include "downward-csi.podsAndTheirMakers" . | nindent 4 }}
  matchConditions:
    - name: may-have-a-setting
      expression: >-
        request.kind.kind != 'Pod' || object.metadata.?labels[?'downward.csi/on-change'].hasValue() ||
        object.metadata.?annotations[?'downward.csi/after'].hasValue() ||
        object.metadata.?annotations[?'downward.csi/ignore'].hasValue() ||
        object.metadata.?annotations[?'downward.csi/min-interval'].hasValue() ||
        object.metadata.?annotations[?'downward.csi/replace-by'].hasValue()
    # Kubernetes copies a Deployment's annotations to each new ReplicaSet. If the Deployment already had a bad value,
    # refusing the copy would stop its rollouts.
    - name: is-not-a-deployments-replica-set
      expression: request.kind.kind != 'ReplicaSet' || !has(object.metadata.ownerReferences)
  variables:
    {{- include "downward-csi.metadataVariable" . | nindent 4 }}
    # The settings also apply when they are on a workload's own metadata.
    - name: own
      expression: "[dyn(object), dyn(oldObject)].map(each, each == null ? dyn({}) : each.metadata)"
  # A bad value that the object already had is allowed. Otherwise the object could not be updated at all, not even to
  # remove a finalizer.
  validations:
    {{- $gap := `([\s,;\[\]"\x27]|-\s)` }}
    {{- $name := `[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*` }}
    {{- $object := printf `(?i:secrets?|configmaps?|cm)/(\*|%s)` $name }}
    {{- $workload := printf `(?i:(deployments?|deploy|statefulsets?|sts|daemonsets?|ds)(\.apps)?)/%s` $name }}
    {{- $rules := list
      (list "labels" "on-change" `(?i)^(roll|report|none)$` "use roll, report or none")
      (list "annotations" "ignore" (printf "^%s*(%s(%s+|$))*$" $gap $object $gap) "write items such as secret/db, configmap/flags or secret/*")
      (list "annotations" "after" (printf "^%s*(%s(%s+|$))*$" $gap $workload $gap) "write items such as statefulset/db, deployment/api")
      (list "annotations" "min-interval" `(?i)^\s*(\d{1,9}|\d{1,6} ?h( ?\d{1,6} ?m)?( ?\d{1,9} ?s)?|\d{1,6} ?m( ?\d{1,9} ?s)?|\d{1,9} ?s)\s*$` "give a time such as 30s, 30m, 1h30m or 24h")
      (list "annotations" "replace-by" `(?i)^\s*eviction\s*$` "the only value is eviction")
    }}
    {{- range $rules }}
    {{- $value := printf ".?%s[?'downward.csi/%s']" (index . 0) (index . 1) }}
    - expression: >-
        [variables.metadata, variables.own].all(metadata,
          !metadata[0]{{ $value }}.hasValue() ||
          metadata[0]{{ $value }} == metadata[1]{{ $value }} ||
          metadata[0]{{ $value }}.value().matches(r'{{ index . 2 }}'))
      message: "the value of downward.csi/{{ index . 1 }} is not valid: {{ index . 3 }}"
    {{- end }}
{{ include "downward-csi.binding" (list . "downward-csi-rollouts-values" "Deny") }}
{{- end }}
