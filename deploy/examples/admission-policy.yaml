# Limits the driver to namespaces that an administrator has labelled. It applies to the whole cluster, so label the
# namespaces that already use the driver first.
#
#   downward.csi/access=full        any volume of this driver
#   downward.csi/access=no-owners   any volume that reads neither the pod's owners nor its Node's name and UID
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
    # The attributes of each volume of the driver. A pod's env.downward.csi/ annotations have already become such a
    # volume when this policy runs.
    - name: volumes
      expression: >-
        object.spec.?volumes.orValue([])
          .filter(v, has(v.csi) && v.csi.driver.lowerAscii() in ['downward.csi', 'node.downward.csi'])
          .map(v, v.csi.?volumeAttributes.orValue({}))
    # Matches the text in `files` and `env` that asks for owners: a reference, an item of `uses`, or a YAML escape that
    # could spell either.
    - name: asksForOwners
      expression: >-
        r'(?i)\$\{([^a-z]|\\.)*(controller|top|node|ownerReferences)|owners|top:replicas|\botel([^a-z0-9./_-]|$)|\\[xu\r\n]'
  validations:
    - expression: size(variables.volumes) == 0 || variables.access in ['full', 'no-owners']
      message: this namespace may not use downward.csi volumes; ask for the label downward.csi/access
    # A volume with no attributes gets owners by default, so this rule lists the attributes that are allowed. The driver
    # accepts their names in any letter case.
    - expression: >-
        variables.access != 'no-owners' || variables.volumes.all(attributes,
          attributes.exists(name, name.lowerAscii() in ['topology', 'secrets', 'configmaps', 'from', 'files', 'env']) &&
          attributes.all(name, name.lowerAscii() in ['files', 'env']
            ? !attributes[name].matches(variables.asksForOwners)
            : name.lowerAscii() in ['topology', 'secrets', 'configmaps', 'from', 'refresh', 'mode', 'uid', 'gid',
                                    'matchannotation', 'meta', 'shared', 'envvolume']))
      message: >-
        this namespace may not read owners: name what the volume holds, and leave out the words owners and otel, references
        to controller, top, node and ownerReferences, and YAML's \x, \u and line-end escapes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-access
spec:
  policyName: downward-csi-access
  validationActions: [Deny]
