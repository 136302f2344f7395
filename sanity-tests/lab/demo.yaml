apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: web
      automountServiceAccountToken: false
      containers:
        - name: web
          image: localhost/busybox:1
          command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]
          volumeMounts:
            - {name: context, mountPath: /context}
      volumes:
        - name: context
          csi:
            driver: downward.csi
            readOnly: true
            volumeAttributes:
              owners: chain
              topology: zone
              secrets: db
              files: |
                - path: advertised-address
                  content: ${node:ip}:9092
