{{- with .Values.startupTaint -}}
{{- $version := $.Capabilities.KubeVersion.Version -}}
{{- if semverCompare "<1.30.0-0" $version -}}
{{- fail (printf "startupTaint needs Kubernetes 1.30 or later, and this is %s: leave it empty, or give `helm template` your --kube-version" $version) -}}
{{- end -}}
{{- $isForAutoscaler := regexMatch "^(startup|ignore)-taint\\.cluster-autoscaler\\.kubernetes\\.io/" . -}}
{{- if and (regexMatch "^([a-z0-9-]+\\.)*(kubernetes|k8s)\\.io/" .) (not $isForAutoscaler) -}}
{{- fail "startupTaint names one of Kubernetes' own taints: choose a key of your own, such as downward.csi/not-ready" -}}
{{- end -}}
# RBAC lets the driver patch every Node, and cannot be narrower. This policy restricts the driver to removing one taint
# from its own Node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-startup-taint
  labels:
    {{- include "downward-csi.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
  matchConditions:
    - name: is-the-driver
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:downward-csi'
  variables:
    - name: taints
      expression: "[dyn(oldObject), dyn(object)].map(node, node.spec.?taints.orValue([]))"
    # The API server updates managedFields itself, and a patch of a Node cannot change its status.
    - name: mayChange
      expression: "{'metadata': 'managedFields', 'spec': 'taints'}"
  validations:
    # The driver's service account token names the node that the driver runs on.
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: the driver may change only the Node that it runs on
      reason: Forbidden
    - expression: >-
        variables.taints[1].all(taint, taint in variables.taints[0]) &&
        variables.taints[0].all(taint, taint.key == '{{ . }}' || taint in variables.taints[1]) &&
        variables.mayChange.all(part,
          [[dyn(oldObject)[part], dyn(object)[part]], [dyn(object)[part], dyn(oldObject)[part]]].all(pair,
            pair[0].all(field,
              field == variables.mayChange[part] || (field in pair[1] && pair[0][field] == pair[1][field]))))
      message: the driver may only remove the taint {{ . }}
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-startup-taint
  labels:
    {{- include "downward-csi.labels" $ | nindent 4 }}
spec:
  policyName: downward-csi-startup-taint
  validationActions: [Deny]
{{- end }}
