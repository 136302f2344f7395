{{- if include "downward-csi.adopts" . -}}
# Refuses a misspelt value of adoption's label or annotations, which would otherwise silently leave pods unadopted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-adoption-values
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  {{ include "downward-csi.paramKind" . }}
  # An error in an expression must not stop pods from being created.
  failurePolicy: Ignore
  matchConstraints:
    {{- include "downward-csi.podsAndTheirMakers" . | nindent 4 }}
  matchConditions:
    # This cheap test lets nearly every pod skip the rest of the policy, which takes the API server several times as
    # long.
    - name: may-have-a-setting
      expression: >-
        request.kind.kind != 'Pod' || object.metadata.?labels[?'downward.csi/adopt'].hasValue() ||
        has(object.metadata.annotations) && size(object.metadata.annotations) <= {{ include "downward-csi.maxAnnotations" . }} &&
        object.metadata.annotations.exists(key, key.startsWith('adopt.downward.csi/'))
  variables:
    {{- include "downward-csi.metadataVariable" . | nindent 4 }}
    # The adoption label and annotations, each as KEY=VALUE: first after this request, and then before it.
    - name: settings
      expression: >-
        variables.metadata.map(metadata,
          (metadata.?labels[?'downward.csi/adopt'].hasValue()
            ? ['downward.csi/adopt=' + metadata.labels['downward.csi/adopt']] : []) +
          (size(metadata.?annotations.orValue({})) > {{ include "downward-csi.maxAnnotations" . }} ? {} : metadata.?annotations.orValue({}))
            .filter(key, key.startsWith('adopt.downward.csi/'))
            .map(key, key + '=' + metadata.annotations[key]))
    # A bad value that the object already had is allowed. Otherwise the object could not be updated at all, not even to
    # remove a finalizer.
    - name: refused
      expression: >-
        variables.settings[0].filter(setting,
          !(setting.split('=', 2)[1].lowerAscii() in ['live', 'onrestart', 'never', 'none']) &&
          !(setting in variables.settings[1]))
  validations:
    - expression: size(variables.refused) == 0
      messageExpression: "variables.refused[0] + ' is not valid: use live, onRestart, never or none'"
      # The fallback for a value that cannot be part of a message, such as a value with a line break.
      message: >-
        a value of downward.csi/adopt or adopt.downward.csi/VOLUME is not valid: use live, onRestart, never or none
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-adoption-values
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  policyName: downward-csi-adoption-values
  {{ include "downward-csi.paramRef" . }}
  validationActions: [Deny]
{{- end }}
