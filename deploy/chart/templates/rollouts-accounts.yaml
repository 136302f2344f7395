{{- if include "downward-csi.rolls" . -}}
# RBAC lets the driver patch the status of every pod, and cannot be narrower. This policy restricts the driver to two
# conditions, on the pods of its own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-condition
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
  matchConditions:
    - name: is-the-driver
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:downward-csi'
  variables:
    - name: others
      expression: >-
        [dyn(oldObject), dyn(object)].map(pod,
          pod.?status.conditions.orValue([]).filter(condition,
            !(condition.type in ['downward.csi/Current', 'downward.csi/Replaceable'])))
  validations:
    # The driver's service account token names the node that the driver runs on.
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [oldObject.spec.?nodeName.orValue('')]
      message: the driver may change only the pods of the node that it runs on
      reason: Forbidden
    # The API server updates managedFields itself, and a patch of the status cannot change the spec.
    - expression: >-
        {{- include "downward-csi.sameBut" (list "oldObject.metadata" "object.metadata" "['managedFields']") | nindent 8 }} &&
        {{- include "downward-csi.sameBut" (list "oldObject.status" "object.status" "['conditions']") | nindent 8 }} &&
        variables.others[0] == variables.others[1]
      message: the driver may change only the conditions downward.csi/Current and downward.csi/Replaceable
      reason: Forbidden
{{ include "downward-csi.binding" (list . "downward-csi-condition" "Deny") }}
---
# RBAC lets the controller patch any field of any workload, and delete any pod. This policy restricts the controller to
# the changes that a rollout needs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-controller
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [daemonsets, deployments, statefulsets]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [pods]
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:downward-csi-controller'
  variables:
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
    - name: conditions
      expression: variables.before.?status.conditions.orValue([])
    - name: templates
      expression: "[variables.before, variables.after].map(workload, workload.spec.template)"
    - name: annotations
      expression: variables.templates.map(template, template.metadata.?annotations.orValue({}))
  validations:
    # The API server itself updates the generation, and the annotation that counts a DaemonSet's templates.
    - expression: >-
        request.operation == 'DELETE' ||
        {{- include "downward-csi.sameBut" (list "variables.before.metadata" "variables.after.metadata" "['annotations', 'generation', 'managedFields']") | nindent 8 }} &&
        {{- include "downward-csi.sameBut" (list "variables.before.metadata.?annotations.orValue({})" "variables.after.metadata.?annotations.orValue({})" "['deprecated.daemonset.template.generation']") | nindent 8 }} &&
        {{- include "downward-csi.sameBut" (list "variables.before.spec" "variables.after.spec" "['minReadySeconds', 'template']") | nindent 8 }} &&
        {{- include "downward-csi.sameBut" (list "variables.templates[0].metadata" "variables.templates[1].metadata" "['annotations']") | nindent 8 }} &&
        {{- include "downward-csi.sameBut" (list "variables.annotations[0]" "variables.annotations[1]" "['downward.csi/rolled-for']") | nindent 8 }} &&
        variables.templates[0].spec == variables.templates[1].spec
      message: the controller may change only the annotation downward.csi/rolled-for of a pod template, and minReadySeconds
      reason: Forbidden
    - expression: >-
        request.operation != 'DELETE' ||
        variables.before.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
        variables.conditions.exists(condition, condition.type == 'downward.csi/Current' && condition.status == 'False') &&
        !variables.conditions.exists(condition, condition.type == 'Ready' && condition.status == 'True')
      message: the controller may delete only a pod that has a controlling owner, and is unready and behind (has an old value)
      reason: Forbidden
{{ include "downward-csi.binding" (list . "downward-csi-controller" "Deny") }}
---
# RBAC lets the controller patch any field of any pod, including its images. This policy restricts the controller to one
# toleration.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-trial-pods
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods]
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:downward-csi-controller'
  variables:
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
    - name: tolerations
      expression: >-
        [variables.before, variables.after].map(pod,
          pod.spec.?tolerations.orValue([]).filter(toleration, toleration.?key.orValue('') != 'downward.csi/trial'))
  validations:
    - expression: >-
        {{- include "downward-csi.sameBut" (list "variables.before.metadata" "variables.after.metadata" "['generation', 'managedFields']") | nindent 8 }} &&
        {{- include "downward-csi.sameBut" (list "variables.before.spec" "variables.after.spec" "['tolerations']") | nindent 8 }} &&
        variables.tolerations[0] == variables.tolerations[1]
      message: the controller may only add the toleration downward.csi/trial to a pod
      reason: Forbidden
{{ include "downward-csi.binding" (list . "downward-csi-trial-pods" "Deny") }}
{{- end }}
