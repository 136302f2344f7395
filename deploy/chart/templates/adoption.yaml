{{- if include "downward-csi.adopts" . -}}
{{- /*
There are two policies: one for namespaces that have the label, and one for the rest. The API server encodes, patches
and admits a pod twice whenever a mutating policy runs on it, even if nothing changes. Only a namespaceSelector can test
a namespace's labels before that cost is paid.
*/ -}}
{{- range $name, $inLabelled := dict "downward-csi-adoption" true "downward-csi-adoption-by-pod" false }}
---
# Moves a new pod's built-in volumes onto the driver. Each built-in volume stays in the pod. Its mounts are redirected
# to a new CSI volume, downward-N, which takes its files from the built-in volume. `downward-csi convert` follows the
# same rules: change both together.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "downward-csi.labels" $ | nindent 4 }}
spec:
  {{ include "downward-csi.paramKind" $ }}
  # If an expression fails or costs too much, the pod is created as it was, and kubelet serves its volumes.
  failurePolicy: Ignore
  # Webhooks run after policies. A volume that a webhook adds stays with kubelet, so that the webhook finds its own
  # changes intact if it is called again.
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      # A pod's volumes cannot change after it is created.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
    namespaceSelector:
      matchExpressions:
        # Pods in the driver's own namespace are never adopted. The driver may need them in order to start.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote $.Release.Namespace }}]}
        - {key: downward.csi/adopt, operator: {{ ternary "Exists" "DoesNotExist" $inLabelled }}}
  matchConditions:
    # Nearly every pod has a projected volume for its service account token. That volume stays with kubelet, and does
    # not count.
    - name: has-a-volume-to-adopt
      expression: >-
        has(object.spec.volumes) && size(object.spec.volumes) <= 400 && object.spec.volumes.exists(volume,
          {{- if not $inLabelled }}
          (object.metadata.?labels[?'downward.csi/adopt'].hasValue() ||
            object.metadata.?annotations[?('adopt.downward.csi/' + volume.name)].hasValue()) &&
          {{- end }}
          (has(volume.secret) || has(volume.configMap) || has(volume.downwardAPI) || has(volume.projected) &&
            (volume.projected.?sources.orValue(null) == null ||
              !volume.projected.sources.exists(source, has(source.serviceAccountToken)))))
    # Kubelet runs a static pod from its own file, whatever the pod's mirror in the API says.
    - name: not-a-mirror
      expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
    - name: not-windows
      expression: >-
        object.spec.?os.name.orValue('') != 'windows' &&
        object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
  variables:
    # Maps each value that turns adoption on, in lower case, to its refresh mode. Any other value, such as `none`,
    # leaves a volume alone.
    - name: modes
      expression: "{'live': 'live', 'onrestart': 'onRestart', 'never': 'never'}"
    - name: ownLabel
      expression: object.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # True for a pod that is adopted only if it has the label itself. A pod on the host's network may have to start
    # before the driver. A sandboxed runtime may not show the driver's mounts. And if no built-in controller owns the
    # pod, the person or operator that created it may apply it again, or compare it with the original.
    - name: needsOwnLabel
      expression: >-
        object.spec.?hostNetwork.orValue(false) ||
        object.spec.?runtimeClassName.orValue('') != '' ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.?controller.orValue(false) && owner.apiVersion + ' ' + owner.kind in [
            'apps/v1 ReplicaSet', 'apps/v1 StatefulSet', 'apps/v1 DaemonSet', 'batch/v1 Job', 'v1 ReplicationController'
          ])
    - name: podValue
      expression: >-
        variables.ownLabel != '' ? variables.ownLabel
          : namespaceObject.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # The sources of each volume: the projections of a projected volume, and otherwise the volume itself. A projected
    # volume with no projections has null for `sources`.
    - name: sources
      expression: >-
        object.spec.volumes.map(volume,
          !has(volume.projected) ? [volume]
            : volume.projected.?sources.orValue(null) == null ? [] : volume.projected.sources)
    # The refresh mode of each volume, in order, or '' if the volume is not to be adopted. The label always makes a
    # volume with only downward API data `live`, because programs wait for changes of their pod's labels and
    # annotations.
    - name: refresh
      expression: >-
        object.spec.volumes.transformList(index, volume, variables.modes[?
          object.metadata.?annotations[?('adopt.downward.csi/' + volume.name)].orValue(
            variables.podValue.lowerAscii() in variables.modes &&
            !variables.sources[index].exists(source, 'secret' in source || 'configMap' in source)
              ? 'live' : variables.podValue
          ).lowerAscii()
        ].orValue(''))
    - name: mounts
      expression: >-
        (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([]))
          .map(container, container.?volumeMounts.orValue([])).flatten()
    - name: mounted
      expression: variables.mounts.map(mount, mount.name)
    # The volumes with a mount that the driver cannot serve. The driver cannot know the path that a subPathExpr will
    # give, has `..data` only in a `live` volume, and cannot replace a mount that has Bidirectional propagation.
    - name: badlyMounted
      expression: >-
        variables.mounts
          .filter(mount,
            mount.?subPathExpr.orValue('') != '' ||
            has(mount.subPath) && mount.subPath.matches(r'^(\.?/)*\.\.') ||
            mount.?mountPropagation.orValue('') == 'Bidirectional')
          .map(mount, mount.name)
    # The fields of built-in volumes that the driver knows. The driver refuses a volume with any other field, such as a
    # field that a later Kubernetes adds.
    {{- range $name, $fields := $.Files.Get "built-in-fields.json" | fromJson }}
    - name: {{ $name }}
      expression: "['{{ join "', '" $fields }}']"
    {{- end }}
    # The indexes of the volumes to adopt. A volume that is already adopted is left out, because no container mounts it
    # any more. So is a volume with an item path that kubelet accepts and the driver might refuse.
    - name: adopted
      expression: >-
        variables.needsOwnLabel && variables.ownLabel == '' || size(variables.mounts) > 1200 ? [] :
        object.spec.volumes.transformList(index, volume,
          variables.refresh[index] != '' &&
          (has(volume.projected)
            ? volume.projected.all(field, field in ['sources', 'defaultMode'])
            : variables.kinds.exists(kind, kind in volume)) &&
          variables.sources[index].all(source,
            source.all(kind, kind == 'name' || (
              kind in variables.kinds &&
              source[kind].all(field, field in variables.sourceFields) &&
              source[kind].?items.orValue([]).all(item,
                item.all(field, field in variables.itemFields) &&
                size(item.path) <= 500 && !(item.path.contains('..') && item.path.matches(r'^(\.?/)*\.\.')))))) &&
          volume.name in variables.mounted &&
          !(volume.name in variables.badlyMounted),
          index)
    # The N of the first new volume downward-N: one more than the highest that the pod already has.
    - name: first
      expression: >-
        ([-1] + object.spec.volumes
          .filter(volume, volume.name.matches('^downward-[0-9]+$'))
          .map(volume, int(volume.name.substring(size('downward-'))))
        ).max() + 1
    - name: names
      expression: variables.adopted.transformList(count, index, 'downward-' + string(variables.first + count))
    - name: newNames
      expression: >-
        variables.adopted.transformMapEntry(count, index, {object.spec.volumes[index].name: variables.names[count]})
    {{- include "downward-csi.driverVariable" $ | nindent 4 }}
    {{- include "downward-csi.backupVariables" "variables.names" | nindent 4 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.adopted.transformList(count, index, JSONPatch{
            op: 'add',
            path: '/spec/volumes/-',
            value: {
              'name': dyn(variables.names[count]),
              'csi': dyn({
                'driver': dyn(variables.driver),
                'readOnly': dyn(true),
                'volumeAttributes': dyn({
                  'from': dyn(object.spec.volumes[index].name),
                  'refresh': dyn(variables.refresh[index])
                })
              })
            }
          }) +
          ['initContainers', 'containers'].map(list, dyn(object.spec)[?list].orValue([]).transformList(at, container,
            container.?volumeMounts.orValue([]).transformList(index, mount, mount.name in variables.newNames, JSONPatch{
              op: 'replace',
              path: '/spec/' + list + '/' + string(at) + '/volumeMounts/' + string(index) + '/name',
              value: variables.newNames[mount.name]
            })
          ).flatten()).flatten() +
          {{- include "downward-csi.backupPatch" $ | nindent 10 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "downward-csi.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  {{ include "downward-csi.paramRef" $ }}
{{- end }}
{{- end }}
