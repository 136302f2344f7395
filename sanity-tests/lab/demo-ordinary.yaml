apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: localhost/busybox:1
          command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]
          volumeMounts:
            - {name: db, mountPath: /db}
      volumes:
        - name: db
          secret: {secretName: db}
