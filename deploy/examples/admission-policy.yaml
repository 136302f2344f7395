# Limits the driver to namespaces that an administrator has labelled. It applies to the whole cluster, so label the
# namespaces that already use the driver first.
#
#   downward.csi/access=full        any volume
#   downward.csi/access=no-owners   topology, Secrets and ConfigMaps only
#   no label                        no volume of this driver
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-access
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A pod's volumes cannot change after it is created.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  variables:
    - name: access
      expression: namespaceObject.metadata.?labels[?'downward.csi/access'].orValue('')
    # The attribute names of each volume of the driver, which takes them in any letter case.
    - name: volumes
      expression: >-
        object.spec.?volumes.orValue([])
          .filter(v, has(v.csi) && v.csi.driver.lowerAscii() == 'downward.csi')
          .map(v, v.csi.?volumeAttributes.orValue({}).map(name, name.lowerAscii()))
  validations:
    - expression: size(variables.volumes) == 0 || variables.access in ['full', 'no-owners']
      message: this namespace may not use downward.csi volumes; ask for the label downward.csi/access
    # A volume that names nothing gets owners, and `files` can name them too, so this lists what is allowed.
    - expression: >-
        variables.access != 'no-owners' || variables.volumes.all(names,
          names.exists(name, name in ['topology', 'secrets', 'configmaps']) &&
          names.all(name,
            name in ['topology', 'secrets', 'configmaps', 'refresh', 'mode', 'uid', 'gid', 'matchannotation']))
      message: this namespace may not read owners; set topology, secrets or configMaps, and neither owners nor files
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-access
spec:
  policyName: downward-csi-access
  validationActions: [Deny]
