# Installs the driver with an image of your own: set it below, and run `kubectl apply -k` on this directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # From Kubernetes 1.36, install-node-identity.yaml adds adoption, and install-rollouts.yaml the controller too.
  - install.yaml
images:
  - name: localhost/downward-csi
    newName: localhost/downward-csi
