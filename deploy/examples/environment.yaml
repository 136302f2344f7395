# Owners and topology as environment variables, with no shell. It needs Kubernetes 1.35. The driver writes the file
# `env` in the emptyDir, and kubelet reads it at each start of a container. zone-aware-values.yaml shows a shorter way,
# with annotations.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: environment
spec:
  selector:
    matchLabels:
      app: environment
  template:
    metadata:
      labels:
        app: environment
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox:1.37
          # Your program goes here. This one prints its environment, and then waits for input.
          command: [awk, 'BEGIN { for (name in ENVIRON) print name "=" ENVIRON[name]; fflush(); getline }']
          stdin: true
          env:
            - name: OWNER_KIND
              valueFrom: {fileKeyRef: {volumeName: variables, path: env, key: OWNER_KIND}}
            - name: OWNER_NAME
              valueFrom: {fileKeyRef: {volumeName: variables, path: env, key: OWNER_NAME}}
            - name: OWNER_UID
              valueFrom: {fileKeyRef: {volumeName: variables, path: env, key: OWNER_UID}}
            - name: NODE_NAME
              valueFrom: {fileKeyRef: {volumeName: variables, path: env, key: NODE_NAME}}
            - name: ZONE
              valueFrom: {fileKeyRef: {volumeName: variables, path: env, key: ZONE}}
            - name: REGION
              valueFrom: {fileKeyRef: {volumeName: variables, path: env, key: REGION}}
          # Kubelet sets up only the volumes that a container mounts.
          volumeMounts:
            - {name: variables, mountPath: /run/downward.csi/env, readOnly: true}
            - {name: context, mountPath: /run/downward.csi/driver, readOnly: true}
      volumes:
        - name: variables
          emptyDir: {medium: Memory}
        - name: context
          csi:
            driver: downward.csi
            readOnly: true
            volumeAttributes:
              envVolume: variables
              env: |
                OWNER_KIND: ${top:kind}
                OWNER_NAME: ${top:name}
                OWNER_UID: ${top:uid}
                NODE_NAME: ${node:name}
                ZONE: ${label:zone:-unknown}
                REGION: ${label:region:-unknown}
