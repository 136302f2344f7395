{{- if and (include "downward-csi.underArgoCD" .) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
# Refuses a change of nodeIdentity that skips `transition`, because it would take a permission away from the drivers
# that still run. Under Helm the chart itself refuses. Under Argo CD the chart cannot see the running release.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-node-identity
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
  annotations:
    # Argo CD must apply this policy before the ClusterRole.
    argocd.argoproj.io/sync-wave: "-2"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [clusterroles]
        resourceNames: [downward-csi]
  variables:
    # The value of nodeIdentity before this request and after it, as the rules in rbac.yaml show it.
    - name: values
      expression: >-
        [dyn(oldObject), dyn(object)].map(role, role.?rules.orValue(null)).map(rules,
          rules == null || !rules.exists(rule, 'impersonate:associated-node' in rule.verbs) ? 'false'
            : rules.exists(rule, 'pods' in rule.?resources.orValue([]) && 'list' in rule.verbs) ? 'transition'
            : 'true')
  validations:
    - expression: variables.values[0] == variables.values[1] || 'transition' in variables.values
      messageExpression: >-
        'nodeIdentity is ' + variables.values[0] + ', and this sync would make it ' + variables.values[1] +
        ', so the running drivers would lose permissions and stop refreshing volumes. ' +
        'Set nodeIdentity to transition first, and wait until the DaemonSet has rolled out'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-node-identity
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-wave: "-2"
spec:
  policyName: downward-csi-node-identity
  validationActions: [Deny]
{{- end }}
