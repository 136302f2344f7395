# Many pods that read one large Secret, such as a bundle of certificates. Each node holds one copy for all of its pods,
# and writes an update once. The pods can share the copy because they have the same attributes and the same service
# account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shared-secret
---
apiVersion: v1
kind: Secret
metadata:
  name: bundle
stringData:
  bundle.pem: placeholder for a large value
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shared-secret
spec:
  # Any number of replicas on a node still hold one copy.
  replicas: 3
  selector:
    matchLabels:
      app: shared-secret
  template:
    metadata:
      labels:
        app: shared-secret
    spec:
      serviceAccountName: shared-secret
      automountServiceAccountToken: false
      containers:
        - name: main
          image: busybox:1.37
          # Pods on one node print the same device and inode.
          command: [sh, -ec, "stat -Lc '%d %i' /bundle/bundle.pem; trap exit TERM; sleep 2147483647 & wait"]
          volumeMounts:
            - name: bundle
              mountPath: /bundle
      volumes:
        - name: bundle
          csi:
            driver: downward.csi
            readOnly: true
            volumeAttributes:
              refresh: live
              files: |
                - path: .
                  secret: bundle
