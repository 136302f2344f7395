{{- if include "downward-csi.adopts" . -}}
{{- /* One policy is for namespaces that have the label, and one for the rest. A pod that a policy merely looks at is
encoded, patched and admitted twice, and only a selector can see a namespace's labels before that. */ -}}
{{- range $name, $inLabelled := dict "downward-csi-adoption" true "downward-csi-adoption-by-pod" false }}
---
# Moves a new pod's built-in volumes onto the driver. Each is renamed to downward-source-N, which no container mounts,
# and a volume of the driver takes its old name. `downward-csi convert` follows the same rules: change both together.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "downward-csi.labels" $ | nindent 4 }}
spec:
  # If an expression fails or costs too much, the pod is created as it was, and kubelet serves its volumes.
  failurePolicy: Ignore
  # Webhooks run after policies, and may add volumes.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      # A pod's volumes cannot change after it is created.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
    namespaceSelector:
      matchExpressions:
        # Nothing that the driver may need in order to start must wait for the driver.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote $.Release.Namespace }}]}
        - {key: downward.csi/adopt, operator: {{ ternary "Exists" "DoesNotExist" $inLabelled }}}
  matchConditions:
    {{- if not $inLabelled }}
    - name: asks-for-adoption
      expression: >-
        object.metadata.?labels[?'downward.csi/adopt'].hasValue() ||
        object.metadata.?annotations.orValue({}).exists(key, key.startsWith('adopt.downward.csi/'))
    {{- end }}
    - name: has-volumes
      expression: has(object.spec.volumes)
    # Kubelet runs a static pod from its own file, whatever the pod's mirror in the API says.
    - name: not-a-mirror
      expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
    - name: not-windows
      expression: >-
        object.spec.?os.name.orValue('') != 'windows' &&
        object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
  variables:
    # The values that adopt, by their lower-case spelling. Any other value, such as `none`, leaves a volume alone.
    - name: modes
      expression: "{'live': 'live', 'onrestart': 'onRestart', 'never': 'never'}"
    - name: ownLabel
      expression: object.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # A pod on the host's network may have to start before the driver, a sandboxed runtime may not show the driver's
    # mounts, and a pod that was changed here cannot be applied a second time, as one with no controller may be.
    - name: needsOwnLabel
      expression: >-
        object.spec.?hostNetwork.orValue(false) ||
        object.spec.?runtimeClassName.orValue('') != '' ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
    - name: podValue
      expression: >-
        variables.ownLabel != '' ? variables.ownLabel
          : namespaceObject.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # For each volume, in order, the `refresh` that it is to have, or '' if nothing asks for its adoption.
    - name: refresh
      expression: >-
        object.spec.volumes.map(volume, variables.modes[?
          object.metadata.?annotations[?('adopt.downward.csi/' + volume.name)].orValue(variables.podValue).lowerAscii()
        ].orValue(''))
    - name: mounts
      expression: >-
        (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([]))
          .map(container, container.?volumeMounts.orValue([])).flatten()
    - name: mounted
      expression: variables.mounts.map(mount, mount.name)
    # The driver cannot know the path that a subPathExpr will give, and cannot swap a mount that propagates back.
    - name: badlyMounted
      expression: >-
        variables.mounts
          .filter(mount, mount.?subPathExpr.orValue('') != '' || mount.?mountPropagation.orValue('') == 'Bidirectional')
          .map(mount, mount.name)
    # The fields that the driver knows. It refuses a volume with any other, such as one that a later Kubernetes adds.
    - name: kinds
      expression: "['secret', 'configMap', 'downwardAPI']"
    - name: sourceFields
      expression: "['secretName', 'name', 'items', 'defaultMode', 'optional']"
    - name: itemFields
      expression: "['key', 'path', 'mode', 'fieldRef', 'resourceFieldRef']"
    # What each volume takes files from: its projections, or else itself. With no projections, `sources` is null.
    - name: sources
      expression: >-
        object.spec.volumes.map(volume,
          !has(volume.projected) ? [volume]
            : volume.projected.?sources.orValue(null) == null ? [] : volume.projected.sources)
    # The indexes of the volumes to adopt. One that was adopted before is not among them: nothing mounts its source.
    - name: adopted
      expression: >-
        variables.needsOwnLabel && variables.ownLabel == '' ? [] : object.spec.volumes.transformList(index, volume,
          variables.refresh[index] != '' &&
          (has(volume.projected)
            ? volume.projected.all(field, field in ['sources', 'defaultMode'])
            : variables.kinds.exists(kind, kind in volume)) &&
          variables.sources[index].all(source,
            source.all(kind, kind == 'name' || (
              kind in variables.kinds &&
              source[kind].all(field, field in variables.sourceFields) &&
              source[kind].?items.orValue([]).all(item, item.all(field, field in variables.itemFields))))) &&
          volume.name in variables.mounted &&
          !(volume.name in variables.badlyMounted),
          index)
    # Numbers start above the highest that is taken. A volume's index would not do: it changes when a webhook puts a
    # volume in front, and the next volume to be adopted would then get a name that is in use.
    - name: first
      expression: >-
        ([-1] + object.spec.volumes
          .filter(volume, volume.name.matches('^downward-source-[0-9]+$'))
          .map(volume, int(volume.name.substring(size('downward-source-'))))
        ).max() + 1
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        # Each new volume goes right after its source, so `count` earlier ones have moved that source along.
        expression: >-
          variables.adopted.transformList(count, index, [
            JSONPatch{
              op: 'replace',
              path: '/spec/volumes/' + string(index + count) + '/name',
              value: 'downward-source-' + string(variables.first + count)
            },
            JSONPatch{
              op: 'add',
              path: '/spec/volumes/' + string(index + count + 1),
              value: {
                'name': dyn(object.spec.volumes[index].name),
                'csi': dyn({
                  'driver': dyn('downward.csi'),
                  'readOnly': dyn(true),
                  'volumeAttributes': dyn({
                    'from': dyn('downward-source-' + string(variables.first + count)),
                    'refresh': dyn(variables.refresh[index])
                  })
                })
              }
            }
          ]).flatten()
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "downward-csi.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- end }}
{{- end }}
