# Installs the driver and automatic rollouts with Argo CD. Set repoURL, targetRevision and image.repository first.
# docs/guides/gitops.md says what has been tested.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: downward-csi
  namespace: argocd
  annotations:
    # With ServerSideApply alone, Argo CD 3.4.3 cannot compare the CSIDriver on Kubernetes 1.37.
    argocd.argoproj.io/compare-options: ServerSideDiff=true
  finalizers:
    # Deleting the Application removes the driver, once no pod uses the driver and you have confirmed the deletion.
    - resources-finalizer.argocd.argoproj.io
spec:
  project: default
  source:
    repoURL: https://git.example.com/downward-csi.git
    targetRevision: main
    path: deploy/chart
    helm:
      valuesObject:
        argoCD: true
        image:
          repository: localhost/downward-csi
        # These two need Kubernetes 1.36.
        nodeIdentity: true
        rollouts:
          enabled: true
  destination:
    server: https://kubernetes.default.svc
    namespace: downward-csi
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      - CreateNamespace=true
      - ServerSideApply=true
    managedNamespaceMetadata:
      labels:
        # The driver's pod is privileged.
        pod-security.kubernetes.io/enforce: privileged
