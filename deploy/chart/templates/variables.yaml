{{- if include "downward-csi.adopts" . -}}
{{- $most := include "downward-csi.maxAnnotations" . -}}
# Turns a new pod's env.downward.csi/NAME annotations into variables of each of its containers. `downward-csi convert`
# makes the same change: change both together.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: downward-csi-variables
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  {{ include "downward-csi.paramKind" . }}
  # The second policy below refuses a pod that asks for variables and did not get them.
  failurePolicy: Ignore
  # Webhooks run after policies, and may add containers.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: asks-for-variables
      expression: >-
        has(object.metadata.annotations) && size(object.metadata.annotations) <= {{ $most }} &&
        object.metadata.annotations.exists(key, key.startsWith('env.downward.csi/'))
  variables:
    - name: names
      expression: >-
        object.metadata.annotations.filter(key, key.startsWith('env.downward.csi/'))
          .map(key, string(key).substring(size('env.downward.csi/'))).sort()
    # The volume attribute `env`, as YAML. Each name and value is quoted, so that no value can end its line and define
    # another variable.
    - name: env
      expression: >-
        variables.names.map(name,
          strings.quote(name) + ': ' + strings.quote(object.metadata.annotations['env.downward.csi/' + name]) + '\n'
        ).join()
    {{- include "downward-csi.driverVariable" . | nindent 4 }}
    # A variable that names a Secret or ConfigMap is read with the pod's token, which only the name downward.csi gets.
    - name: ownDriver
      expression: >-
        variables.env.matches(r'(?i)\$\{[^:}]*(secret|config)') ? 'downward.csi' : variables.driver
    {{- include "downward-csi.backupVariables" "['downward-env-driver', 'downward-env']" | nindent 4 }}
    - name: adoption
      expression: >-
        object.metadata.?labels[?'downward.csi/adopt']
          .orValue(namespaceObject.metadata.?labels[?'downward.csi/adopt'].orValue('')).lowerAscii()
    # The index of the driver's volume, if `convert` or an earlier pass of this policy has added it.
    - name: earlier
      expression: >-
        object.spec.?volumes.orValue([]).transformList(index, volume,
          volume.name == 'downward-env-driver' && volume.?csi.volumeAttributes.env.hasValue(), index)
    - name: volumes
      expression: >-
        [
          {'name': dyn('downward-env'), 'emptyDir': dyn({'medium': 'Memory'})},
          {'name': dyn('downward-env-driver'), 'csi': dyn({
            'driver': dyn(variables.ownDriver),
            'readOnly': dyn(true),
            'volumeAttributes': dyn({
              'env': dyn(variables.env),
              'envVolume': dyn('downward-env'),
              'refresh': dyn(variables.adoption == 'never' ? 'never' : 'onRestart')
            })
          })}
        ]
    # Kubelet sets up only the volumes that a container mounts.
    - name: mounts
      expression: >-
        [['downward-env', 'env'], ['downward-env-driver', 'driver']].map(each,
          {'name': dyn(each[0]), 'mountPath': dyn('/run/downward.csi/' + each[1]), 'readOnly': dyn(true)})
    # Each reference is optional, because kubelet treats an empty value as a missing key. The driver itself makes the
    # pod wait for any required source.
    - name: references
      expression: >-
        variables.names.map(name, {'name': dyn(name), 'valueFrom': dyn({'fileKeyRef': {
          'volumeName': dyn('downward-env'), 'path': dyn('env'), 'key': dyn(name), 'optional': dyn(true)
        }})})
    - name: containers
      expression: >-
        ['initContainers', 'containers'].map(list, dyn(object.spec)[?list].orValue([]).transformList(index, container, {
          'path': dyn('/spec/' + list + '/' + string(index)),
          'variables': dyn(container.?env.orValue([]).map(variable, variable.name)),
          'mounted': dyn(container.?volumeMounts.orValue([]).map(mount, mount.name))
        })).flatten()
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        # A patch can add to a list only if the list exists. The new variables go at the start of `env`, because $(NAME)
        # can refer only to an earlier variable.
        expression: >-
          variables.containers.map(container,
            (size(container.variables) == 0 ? [JSONPatch{op: 'add', path: container.path + '/env', value: []}] : []) +
            variables.references.filter(reference, !(reference.name in container.variables)).transformList(at, reference,
              JSONPatch{op: 'add', path: container.path + '/env/' + string(at), value: reference}) +
            (size(container.mounted) == 0
              ? [JSONPatch{op: 'add', path: container.path + '/volumeMounts', value: []}] : []) +
            variables.mounts.filter(mount, !(mount.name in container.mounted)).map(mount,
              JSONPatch{op: 'add', path: container.path + '/volumeMounts/-', value: mount})
          ).flatten() + (
            size(variables.earlier) > 0
              ? [JSONPatch{
                  op: 'replace',
                  path: '/spec/volumes/' + string(variables.earlier[0]) + '/csi/volumeAttributes/env',
                  value: variables.env
                }, JSONPatch{
                  op: 'replace',
                  path: '/spec/volumes/' + string(variables.earlier[0]) + '/csi/driver',
                  value: variables.ownDriver
                }]
              : (size(object.spec.?volumes.orValue([])) == 0
                  ? [JSONPatch{op: 'add', path: '/spec/volumes', value: []}] : []) +
                variables.volumes.map(volume, JSONPatch{op: 'add', path: '/spec/volumes/-', value: volume})
          ) +
          {{- include "downward-csi.backupPatch" . | nindent 10 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: downward-csi-variables
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  policyName: downward-csi-variables
  {{ include "downward-csi.paramRef" . }}
---
# Refuses the annotations on a pod that would otherwise start without its variables, or wait forever for the driver.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-variables
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  {{ include "downward-csi.paramKind" . }}
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    # A pod with too many annotations for a loop has its annotations formatted as text, which is then searched.
    - name: asks-for-variables
      expression: >-
        has(object.metadata.annotations) && (size(object.metadata.annotations) <= {{ $most }}
          ? object.metadata.annotations.exists(key, key.startsWith('env.downward.csi/'))
          : '%s'.format([object.metadata.annotations]).contains('"env.downward.csi/'))
  validations:
    - expression: "!('kubernetes.io/config.mirror' in object.metadata.annotations)"
      message: "a static pod cannot have env.downward.csi/ annotations: remove them"
    - expression: >-
        object.spec.?os.name.orValue('') != 'windows' &&
        object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
      message: "a Windows pod cannot have env.downward.csi/ annotations, since the driver does not run there: remove them"
    - expression: request.namespace != {{ squote .Release.Namespace }}
      message: "a pod in the driver's own namespace cannot have env.downward.csi/ annotations: remove them"
    - expression: size(object.metadata.annotations) <= {{ $most }}
      message: "a pod with env.downward.csi/ annotations can have at most {{ $most }} annotations: use fewer"
    - expression: object.spec.?volumes.orValue([]).exists(volume, volume.name == 'downward-env-driver')
      # The mutating policy can easily expand 100 variables, counted over all containers. If there are fewer and they
      # were not expanded, the annotations must have been added after that policy ran.
      messageExpression: >-
        size(object.metadata.annotations) <= {{ $most }} &&
        size(object.metadata.annotations.filter(key, key.startsWith('env.downward.csi/'))) * size(object.spec.containers) < 100
          ? 'the env.downward.csi/ annotations were added by a webhook, which runs too late for them to become ' +
            'variables: put at least one of them in the pod template'
          : 'the policy downward-csi-variables could not expand the env.downward.csi/ annotations: use fewer of them'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-variables
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
spec:
  policyName: downward-csi-variables
  {{ include "downward-csi.paramRef" . }}
  validationActions: [Deny]
{{- end }}
