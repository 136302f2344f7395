# Reads its password once, and exits if that is the word "typo".
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 3
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: api
          image: localhost/busybox:1
          command:
            - sh
            - -ec
            - |
              password=$(cat /db/password)
              [ "$password" != typo ]
              echo "$password" >/dev/shm/in-use
              trap exit TERM; sleep 2147483647 & wait
          readinessProbe:
            exec: {command: [cat, /dev/shm/in-use]}
            periodSeconds: 2
          volumeMounts:
            - {name: db, mountPath: /db}
      volumes:
        - name: db
          secret: {secretName: db}
