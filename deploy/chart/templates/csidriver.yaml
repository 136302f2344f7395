apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: downward.csi
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
    # OpenShift admits an inline volume to a restricted pod only with this label. Kubernetes itself ignores the label.
    security.openshift.io/csi-ephemeral-volume-profile: restricted
spec:
  volumeLifecycleModes: [Ephemeral]
  attachRequired: false
  # Kubelet says which pod each volume is for.
  podInfoOnMount: true
  # Kubelet repeats each publish, which renews tokens and gives a restarted driver its volumes back.
  requiresRepublish: true
  {{- if .Values.podTokens }}
  # Secrets and ConfigMaps are read with the pod's own token.
  tokenRequests:
    - audience: ""
      expirationSeconds: {{ int64 .Values.tokenExpirationSeconds }}
  {{- if semverCompare ">=1.35.0-0" .Capabilities.KubeVersion.Version }}
  # Kubelet sends the token in the request's `secrets` field, which is never logged. The driver accepts the token there
  # or in the volume context.
  serviceAccountTokenInSecrets: true
  {{- end }}
  {{- end }}
  # The driver applies fsGroup itself. Files are shared between pods, so kubelet must not change them.
  fsGroupPolicy: None
---
# A second name for the same driver, for volumes that need no token. A pod that uses this name does not depend on its
# service account, and kubelet calls the driver only to mount and to unmount.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: node.downward.csi
  labels:
    {{- include "downward-csi.labels" . | nindent 4 }}
    security.openshift.io/csi-ephemeral-volume-profile: restricted
spec:
  volumeLifecycleModes: [Ephemeral]
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: None
