# PostgreSQL as a non-root user, with TLS. PostgreSQL refuses a key that others can read, and a built-in Secret volume
# cannot make the pod's user the owner of a file. Here a 0600 file belongs to the pod's runAsUser.
#
# The pod needs the Secrets pg-tls and pg-password. README.md has the commands that create them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: postgresql
automountServiceAccountToken: false
---
apiVersion: v1
kind: Pod
metadata:
  name: postgresql
  labels:
    app: postgresql
  annotations:
    backup.velero.io/backup-volumes-excludes: config
spec:
  serviceAccountName: postgresql
  securityContext:
    runAsUser: 999
    runAsGroup: 999
    runAsNonRoot: true
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: main
      image: postgres:15
      command:
        - sh
        - -ec
        - |
          [ -s "$PGDATA/PG_VERSION" ] || initdb --auth scram-sha-256 --pwfile /config/password
          exec postgres --config-file=/config/postgresql.conf
      env:
        - name: PGDATA
          value: /data/postgresql
      ports:
        - containerPort: 5432
      resources:
        requests:
          cpu: 250m
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: config
          mountPath: /config
        - name: data
          mountPath: /data
  volumes:
    # Use a PersistentVolumeClaim for data that should outlive the pod.
    - name: data
      emptyDir: {}
    - name: config
      csi:
        driver: downward.csi
        readOnly: true
        volumeAttributes:
          files: |
            - path: tls
              secret: pg-tls
            - path: tls/tls.key
              content: ${secret:pg-tls/tls.key}
              mode: "0600"
            - path: password
              content: ${secret:pg-password/password}
              mode: "0400"
            - path: pg_hba.conf
              content: |
                hostssl all all all scram-sha-256
            - path: postgresql.conf
              content: |
                listen_addresses = '*'
                unix_socket_directories = ''
                hba_file = '/config/pg_hba.conf'
                ssl = on
                ssl_cert_file = '/config/tls/tls.crt'
                ssl_key_file = '/config/tls/tls.key'
