# A key and its certificate in two Secrets, which cannot be updated in one request. The volume changes only when both
# carry the same value of the annotation example.com/issue, so the pod never has a new key with an old certificate.
# Write the annotation together with the data, as applying this file does.
apiVersion: v1
kind: Secret
metadata:
  name: web-key
  annotations:
    example.com/issue: "1"
stringData:
  tls.key: placeholder for key 1
---
apiVersion: v1
kind: Secret
metadata:
  name: web-certificate
  annotations:
    example.com/issue: "1"
stringData:
  tls.crt: placeholder for certificate 1
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: matched-pair
automountServiceAccountToken: false
---
apiVersion: v1
kind: Pod
metadata:
  name: matched-pair
  labels:
    app: matched-pair
  annotations:
    backup.velero.io/backup-volumes-excludes: tls
spec:
  serviceAccountName: matched-pair
  securityContext:
    runAsUser: 1000
  containers:
    - name: main
      image: busybox:1.37
      command: [sh, -ec, "ls -lL /tls; trap exit TERM; sleep 2147483647 & wait"]
      volumeMounts:
        - name: tls
          mountPath: /tls
  volumes:
    - name: tls
      csi:
        driver: downward.csi
        readOnly: true
        volumeAttributes:
          matchAnnotation: example.com/issue
          # `live` suits a server that reloads its certificate. The server should resolve the link /tls/..data once, and
          # read both files from that directory.
          refresh: live
          files: |
            - path: .
              secret: web-key
              mode: "0400"
            - path: .
              secret: web-certificate
