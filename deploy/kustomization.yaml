# Installs the driver with an image of your own: set it below, and run `kubectl apply -k` on this directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # On Kubernetes 1.36 or later, use install-node-identity.yaml instead to get adoption, or install-rollouts.yaml to get
  # adoption and automatic rollouts.
  - install.yaml
images:
  - name: localhost/downward-csi
    newName: localhost/downward-csi
