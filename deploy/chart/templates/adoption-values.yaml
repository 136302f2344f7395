{{- if include "downward-csi.adopts" . -}}
# Refuses a misspelt value of adoption's label or annotations, which would otherwise leave pods unadopted in silence.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-adoption-values
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  {{ include "downward-csi.paramKind" . }}
  # A fault in an expression must not stop pods from being created.
  failurePolicy: Ignore
  matchConstraints:
    {{- include "downward-csi.podsAndTheirMakers" . | nindent 4 }}
  matchConditions:
    # This spares nearly every pod the rest, which takes the API server several times as long.
    - name: may-have-a-setting
      expression: >-
        request.kind.kind != 'Pod' || object.metadata.?labels[?'downward.csi/adopt'].hasValue() ||
        has(object.metadata.annotations) && size(object.metadata.annotations) <= {{ include "downward-csi.maxAnnotations" . }} &&
        object.metadata.annotations.exists(key, key.startsWith('adopt.downward.csi/'))
  variables:
    {{- include "downward-csi.metadataVariable" . | nindent 4 }}
    # Its keys of adoption, each as KEY=VALUE.
    - name: settings
      expression: >-
        variables.metadata.map(metadata,
          (metadata.?labels[?'downward.csi/adopt'].hasValue()
            ? ['downward.csi/adopt=' + metadata.labels['downward.csi/adopt']] : []) +
          (size(metadata.?annotations.orValue({})) > {{ include "downward-csi.maxAnnotations" . }} ? {} : metadata.?annotations.orValue({}))
            .filter(key, key.startsWith('adopt.downward.csi/'))
            .map(key, key + '=' + metadata.annotations[key]))
    # A bad value from before this policy was installed passes, or its object could not even lose a finalizer.
    - name: refused
      expression: >-
        variables.settings[0].filter(setting,
          !(setting.split('=', 2)[1].lowerAscii() in ['live', 'onrestart', 'never', 'none']) &&
          !(setting in variables.settings[1]))
  validations:
    - expression: size(variables.refused) == 0
      messageExpression: "variables.refused[0] + ' is not valid: use live, onRestart, never or none'"
      # For a value that cannot be shown, such as one with a line break.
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
