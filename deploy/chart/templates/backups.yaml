{{- if include "downward-csi.adopts" . -}}
# Excludes the driver's volumes from Velero's file backups, which would otherwise copy the Secrets in them. This policy
# covers volumes that were written by hand. The policies for adoption and for variables exclude the volumes that they
# add.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: downward-csi-backups
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  {{ include "downward-csi.paramKind" . }}
  failurePolicy: Ignore
  # A webhook may add another volume, or replace the annotation.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    # Running a mutating policy costs a second admission, so skip a pod whose volumes another policy has already
    # excluded.
    - name: has-a-volume-to-exclude
      expression: >-
        has(object.spec.volumes) && size(object.spec.volumes) <= 2000 && object.spec.volumes.exists(volume,
          volume.?csi.driver.orValue('') in ['downward.csi', 'node.downward.csi'] &&
          !(volume.name.startsWith('downward-') &&
            (',' + object.metadata.?annotations[?'backup.velero.io/backup-volumes-excludes'].orValue('') + ',')
              .contains(',' + volume.name + ',')))
  variables:
    # The driver takes the names of attributes in any letter case.
    - name: names
      expression: >-
        object.spec.volumes
          .filter(volume, volume.?csi.driver.orValue('') in ['downward.csi', 'node.downward.csi'])
          .map(volume, [string(volume.name)] + volume.csi.?volumeAttributes.orValue({})
            .transformList(key, value, string(key).trim().lowerAscii() == 'envvolume', string(value).trim()))
          .flatten()
    {{- include "downward-csi.backupVariables" "variables.names" | nindent 4 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          {{- include "downward-csi.backupPatch" . | nindent 10 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: downward-csi-backups
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  policyName: downward-csi-backups
  {{ include "downward-csi.paramRef" . }}
{{- end }}
