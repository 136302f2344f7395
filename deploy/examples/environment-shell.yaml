# Owners and topology as environment variables, before Kubernetes 1.35. The container's shell sources a file and then
# runs the program. `|shell` quotes each value, so that none can run as a command.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: environment-shell
spec:
  selector:
    matchLabels:
      app: environment-shell
  template:
    metadata:
      labels:
        app: environment-shell
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -ec, '. /context/env; exec "$@"', sh]
          # Your program goes here.
          args: [sh, -ec, "env; trap exit TERM; sleep 2147483647 & wait"]
          volumeMounts:
            - name: context
              mountPath: /context
      volumes:
        - name: context
          csi:
            driver: downward.csi
            readOnly: true
            volumeAttributes:
              files: |
                - path: env
                  content: |
                    export OWNER_KIND=${top:kind|shell}
                    export OWNER_NAME=${top:name|shell}
                    export OWNER_UID=${top:uid|shell}
                    export NODE_NAME=${node:name|shell}
                    export ZONE=${label:zone:-unknown|shell}
                    export REGION=${label:region:-unknown|shell}
