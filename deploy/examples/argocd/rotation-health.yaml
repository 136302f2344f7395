# Tells Argo CD how to assess the health of a Rotation. This is a patch of Argo CD's own ConfigMap:
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file deploy/examples/argocd/rotation-health.yaml
#
# A Rotation counts towards an Application's health only if it is among the Application's manifests.
# docs/guides/gitops.md has an example.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.downward.csi_Rotation: |
    local health = {
      Waiting = "Progressing",
      Rolling = "Progressing",
      Halted = "Degraded",
      Suspended = "Suspended",
      -- Some workloads still have the old value, and the controller cannot roll them.
      Incomplete = "Degraded",
      Complete = "Healthy",
    }
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the controller of downward-csi"}
    end
    return {status = health[status.phase] or "Unknown", message = status.message}
