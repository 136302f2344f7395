{{- if include "downward-csi.rolls" . -}}
# The controller's types in `rollout/src/rotation` have the same fields: change both together.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rotations.downward.csi
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
  annotations:
    # Deleting the definition would delete every Rotation, and so end every halt.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    # If Argo CD keeps the definition after rollouts are turned off, the Application does not become OutOfSync.
    argocd.argoproj.io/compare-options: IgnoreExtraneous
spec:
  group: downward.csi
  names: {kind: Rotation, listKind: RotationList, plural: rotations, singular: rotation}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Progress, type: string, jsonPath: .status.progress}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: How far the changes of one Secret or ConfigMap have been rolled out to the workloads that use it.
          type: object
          x-kubernetes-validations:
            - rule: self.metadata.name.startsWith('secret-') || self.metadata.name.startsWith('configmap-')
              message: name a Rotation after its Secret or ConfigMap, as in secret-db or configmap-settings
          properties:
            metadata: {type: object}
            spec:
              type: object
              properties:
                object:
                  description: The Secret or ConfigMap. This field is needed only if that object's name is too long to be part of the Rotation's name.
                  type: object
                  required: [kind, name]
                  properties:
                    kind: {type: string, enum: [Secret, ConfigMap]}
                    name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'}
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: the object of a Rotation cannot change}
                suspend:
                  description: While this is true, no further workload is rolled for the Secret or ConfigMap.
                  type: boolean
                resume:
                  description: A request to continue after a halt. The controller acts on it once for each new value of `at`.
                  type: object
                  required: [at]
                  properties:
                    at:
                      description: Any text that differs from the previous request's, such as the current time.
                      type: string
                      minLength: 1
                      maxLength: 128
                    skip:
                      description: The workloads to leave out of the current change, such as deployment/api.
                      type: array
                      maxItems: 100
                      items: {type: string, maxLength: 512}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                phase:
                  type: string
                  enum: [Waiting, Rolling, Halted, Suspended, Incomplete, Complete]
                message:
                  description: What is happening, and what to do if the rotation needs someone to act.
                  type: string
                progress:
                  description: The number of workloads that are done, and the total number of workloads.
                  type: string
                counts:
                  description: The number of workloads in each state.
                  type: object
                  additionalProperties: {type: integer}
                workloads:
                  description: Up to 100 workloads, in the order in which they are rolled.
                  type: array
                  items:
                    type: object
                    required: [name, state]
                    properties:
                      name: {type: string}
                      state:
                        description: Done, Trial, Rolling, Reverting, Waiting, Stuck, Failed, Skipped or NotRolled.
                        type: string
                      reason: {type: string}
                      progress:
                        description: After the trial, the number of pods that have been replaced, and the total number of pods.
                        type: string
                      trialEnds:
                        description: The time at which the trial passes, if the trial pod stays ready until then.
                        type: string
                        format: date-time
                history:
                  description: The last ten outcomes, the oldest first.
                  type: array
                  items:
                    type: object
                    required: [time, outcome, message]
                    properties:
                      time: {type: string, format: date-time}
                      outcome: {type: string}
                      message: {type: string}
                conditions:
                  description: The conditions Ready, Reconciling and Stalled.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, observedGeneration, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                record:
                  description: The controller's own state. No other program should rely on its fields.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, delete, deletecollection, patch, update" }}
---
# Adds Rotations to the built-in role {{ $role }}. Only the controller may write their status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: downward-csi-rotations-{{ $role }}
  labels:
    {{- include "downward-csi.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [downward.csi]
    resources: [rotations]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
